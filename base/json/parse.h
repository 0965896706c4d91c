// Parses JSON whose numbers may be read as int64_t.
#pragma once

#include <algorithm>
#include <string_view>

namespace baton {

// nlohmann::json converts a float to an integer with a cast, which is undefined outside the
// integer's range. So this parses `text` and clamps floats, such as transformers' model_max_length
// of 1e30, to +-2^62. The caller must have checked the nesting depth.
template <typename Json>
Json ParseSaturatedJson(std::string_view text) {
  constexpr double kMaxMagnitude = 0x1p62;
  const auto saturate = [](const auto& self, Json& node) -> void {
    if (node.is_number_float())
      node = std::clamp(node.template get<double>(), -kMaxMagnitude, +kMaxMagnitude);
    if (!node.is_structured()) return;
    for (Json& child : node) self(self, child);
  };
  Json root = Json::parse(text);
  saturate(saturate, root);
  return root;
}

}  // namespace baton
