// `baton import`: converts an export, a peft LoRA adapter, or a checkpoint of the RMT and ARMT
// authors' code, to a Baton checkpoint.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

// Writes the checkpoint `output_path`, which must not exist. `source` is a directory or a weight
// file. The backbone's config.json and tokenizer.json are read from the weights' directory, unless
// `overrides` sets model.pretrained, which for an adapter replaces its base model. An export that
// stores its settings needs no overrides; one that conflicts with them throws UserError.
void ImportModel(const std::filesystem::path& source, const std::vector<std::string>& overrides,
                 const std::filesystem::path& output_path);

}  // namespace baton
