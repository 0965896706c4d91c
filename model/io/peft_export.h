// Writes what a LoRA run trained as an adapter of the peft library.
#pragma once

#include <filesystem>
#include <string>

#include "model/io/state_dict_writer.h"

namespace baton {

// Writes adapter_config.json, kPeftWeightsFileName and, if the memory has weights,
// kMemoryWeightsFileName. The base model is `base_name`, and its files are in `base_directory`.
void WritePeftAdapter(const ModelSpec& spec, const ExportSource& source,
                      const std::string& base_name, const std::filesystem::path& base_directory,
                      const std::filesystem::path& directory);

}  // namespace baton
