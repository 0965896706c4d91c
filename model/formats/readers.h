// The reader of each weight file format. OpenStateDict() adds the path to their UserErrors.
#pragma once

#include <array>
#include <filesystem>
#include <string_view>

#include "model/formats/state_dict.h"

namespace baton {

inline constexpr std::string_view kWeightIndexSuffix = ".index.json";

inline constexpr const char* kPeftConfigFile = "adapter_config.json";

// The weight file names of a model directory, in order of preference.
inline constexpr std::array<std::string_view, 4> kWeightFileNames = {
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

LazyStateDict OpenSafetensors(const std::filesystem::path& path);

// A storage's checksum is verified when the first of its tensors is read.
LazyStateDict OpenTorchSave(const std::filesystem::path& path);

}  // namespace baton
