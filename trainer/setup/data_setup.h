// Opens a model's datasets on all ranks. The ranks divide the tokenization among them, and verify
// that they read the same data. Every function is collective, and throws StopRequestedError on all
// ranks after a stop request.
#pragma once

#include "trainer/setup/model_setup.h"

namespace baton {

// Opens the training data without checking it against the curriculum.
TrainingData OpenUncheckedTrainingData(const ModelSetup& model_setup, const World& world);
// Also throws a UserError if the tasks' samples do not fit the curriculum's stages.
TrainingData OpenTrainingData(const ModelSetup& model_setup, const World& world);

// Opens the evaluation data. If `lengths` is given, the questions are those of an evaluation at
// these context lengths (EvalLengthOptions). Otherwise every context has exactly the requested
// length.
TestData OpenTestData(const ModelSetup& model_setup, DatasetMode mode, const World& world,
                      const std::vector<SampleLength>& lengths = {});

}  // namespace baton
