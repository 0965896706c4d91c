// What a run has cost to train, and the size of its model.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "trainer/store/run_directory.h"

namespace baton {

// A member is 0 if it is unknown.
struct RunCost {
  // Over the run's own steps, including shared stages, but not those of a --from checkpoint.
  int64_t token_count = 0;
  double train_seconds = 0;  // Without validation and start-up.
  int64_t parameter_count = 0, trainable_parameter_count = 0;
  int64_t state_size = 0;  // The values per sample that the memory passes to the next segment.
};

// The names of those members in tables.
inline constexpr const char* kTokensColumn = "tokens";
inline constexpr const char* kSecondsColumn = "seconds";
inline constexpr const char* kParametersColumn = "parameters";
inline constexpr const char* kTrainableParametersColumn = "trainable parameters";
inline constexpr const char* kStateSizeColumn = "state size";

// Returns the known members of `cost` by name.
inline std::map<std::string, double> ListCostValues(const RunCost& cost) {
  std::map<std::string, double> values;
  if (cost.token_count > 0)
    values.insert({{kTokensColumn, cost.token_count}, {kSecondsColumn, cost.train_seconds}});
  if (cost.parameter_count > 0) {
    values.insert({{kParametersColumn, cost.parameter_count},
                   {kTrainableParametersColumn, cost.trainable_parameter_count},
                   {kStateSizeColumn, cost.state_size}});
  }
  return values;
}

// Reads metrics.jsonl and the description of the model in a checkpoint, but no weights.
RunCost ReadRunCost(const RunDirectory& run);

}  // namespace baton
