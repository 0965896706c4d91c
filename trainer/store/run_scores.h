// Gives a finished run a row in TensorBoard's table of hyperparameters.
#pragma once

#include "trainer/setup/curriculum.h"
#include "trainer/store/run_directory.h"

namespace baton {

// Writes the seed and the keys of `config` that differ from their defaults, with the best
// validation and the run's cost.
void WriteRunScores(const RunDirectory& run, const Config& config,
                    const TrainingProgress& progress);

}  // namespace baton
