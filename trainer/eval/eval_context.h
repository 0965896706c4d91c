// What an evaluation needs to find and check its samples, which does not include the weights.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/config/describe.h"
#include "trainer/eval/evaluate.h"
#include "trainer/setup/model_setup.h"

namespace baton {

struct EvalContext {
  // Whether the outputs use the other fields of records and of a file's rows.
  bool needs_fields() const {
    return !request.per_sample_path.empty() || !request.group_fields.empty();
  }

  const World& world;
  const EvalRequest& request;
  const ModelSetup& model_setup;
  // As in TrainedModel.
  const std::vector<ConfigDifference>& changes;
  const std::optional<Config>& stored_config;
};

// Collective. Each throws the UserError with which ScoreModel() would refuse the request's tasks or
// files, and otherwise returns the fingerprint of their data.
std::string CheckEvalTasks(const EvalContext& context);
std::string CheckEvalFiles(const EvalContext& context);

}  // namespace baton
