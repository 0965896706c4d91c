// Decides which of a checkpoint's weights still apply to a branch's model, and how. A weight that
// has the same name and shape in both may still mean something else, so each part has its own rule;
// docs/reference/checkpoints.md lists them.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "trainer/setup/model_setup.h"
#include "trainer/setup/row_alignment.h"

namespace baton {

class WeightTransfer {
 public:
  // `branch` is the result of MakeBranchSetup() for `stored`. Throws a UserError if it would lose
  // a trained adapter, or if its memory doesn't fit the backbone.
  WeightTransfer(const ModelSetup& stored, const ModelSetup& branch);

  // Returns true if both models have the same weights, with the same values.
  bool is_identity() const;

  // Returns the branch's weights, given the checkpoint's. Values that don't carry over are those of
  // AddRandomWeights() with the branch's seed. The result must not outlive this object.
  WeightSource MakeSource(const WeightSource& stored_source) const;

  // Returns log lines on the weights that are initialized, partly kept, merged or dropped.
  std::vector<std::string> Describe() const;

 private:
  void PlanBackbone(bool is_from_scratch);
  void PlanTuning();
  void PlanMemories();
  // Keeps `ranges` of the stored weight `name`, which both models have.
  void KeepRows(const std::string& name, RowRanges ranges);
  bool IsKept(const std::string& name) const {
    return copied_names_.contains(name) || kept_rows_.contains(name);
  }

  ModelSpec stored_spec_, spec_;
  std::map<std::string, WeightSpec> stored_weights_, weights_;  // By name.
  uint64_t seed_;
  bool is_fp64_;
  std::set<std::string> copied_names_;
  std::map<std::string, RowRanges> kept_rows_;  // The other rows are initialized.
  bool merges_lora_ = false;
};

}  // namespace baton
