// The layer index within weights' names, such as "memory.layers.3.key.weight".
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton {

std::optional<int64_t> FindLayerIndex(const std::string& weight_name);

// Joins the names, and writes those that differ only in the layer as "layers.{0-3,6}.qkv.weight".
std::string FormatWeightNames(const std::vector<std::string>& weight_names);

}  // namespace baton
