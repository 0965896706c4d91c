// `baton eval SWEEP`: adds an evaluation to a sweep, and runs it on every trained trial.
#pragma once

#include <string>

#include "dist/world/world.h"
#include "trainer/eval/evaluate.h"

namespace baton {

struct SweepEvalRequest {
  EvalRequest eval;          // Its `model` is the sweep directory.
  std::string name;          // Empty: derived from `eval`.
  std::string removed_name;  // If not empty, the added evaluation to remove instead.
};

// Collective. Records the evaluation in sweep.json, evaluates the trials that lack it, rewrites the
// CSV files and prints the tables. Jobs that run at the same time share the trials. If a trial
// fails, throws UserError after the others have finished.
void RunSweepEvalCommand(const World& world, const SweepEvalRequest& request);

}  // namespace baton
