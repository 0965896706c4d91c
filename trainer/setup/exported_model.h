// Describes a model for the files that `baton export` writes beside its weights.
#pragma once

#include "model/io/exported_config.h"
#include "trainer/setup/model_setup.h"

namespace baton {

// The result refers to the tokenizer of `model_setup`.
ExportedModel DescribeExportedModel(const ModelSetup& model_setup);

}  // namespace baton
