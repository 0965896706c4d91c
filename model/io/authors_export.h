// Writes a model for the classes of the RMT and ARMT authors' repositories:
//
//   kRmtCell    RecurrentWrapper(MemoryCell)                          pytorch_model.bin
//   kArmtCell   AssociativeRecurrentWrapper(AssociativeMemoryCell)    pytorch_model.bin
//   kArmtModel  ARMTForCausalLM, ARMTSlidingWindowForCausalLM         model.safetensors
//
// A wrapper's state dict has some tensors under two names, which safetensors would have to repeat.
#pragma once

#include <filesystem>
#include <string>

#include "model/io/state_dict_writer.h"
#include "model/io/weight_mapping.h"

namespace baton {

// The names and constructor arguments of a wrapper's two classes.
inline constexpr const char* kWrapperConfigFileName = "wrapper_config.json";

// Returns the layout of the class that computes `spec`. Throws a UserError that names the setting
// if none does.
ExternalLayout ChooseAuthorsLayout(const ModelSpec& spec);

// Returns a sentence on how to load what WriteAuthorsModel() writes.
std::string DescribeAuthorsLoading(const ModelSpec& spec);

// Writes the weights and, for a wrapper, kWrapperConfigFileName. `directory` must have the
// backbone's config.json, which is rewritten for the authors' class.
void WriteAuthorsModel(const ModelSpec& spec, const ExportSource& source,
                       const std::filesystem::path& directory);

}  // namespace baton
