#include "model/memory_options.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/logging.h"
#include "base/strings.h"

namespace baton {

std::string FormatMemoryValue(const MemoryValue& value) {
  if (const double* number = std::get_if<double>(&value)) return FormatValue(*number);
  return std::visit([](const auto& alternative) { return std::format("{}", alternative); }, value);
}

std::vector<std::string> MemoryOptions::ListKinds() const {
  return kind | std::views::split(',') | std::ranges::to<std::vector<std::string>>();
}

bool MemoryOptions::HasKind(std::string_view name) const {
  return std::ranges::contains(ListKinds(), name);
}

const MemoryValue& MemoryOptions::FindValue(const std::string& name) const {
  CHECK(values.contains(name)) << "the key '" << name << "' was not passed to RegisterMemory() for "
                               << kind;
  return values.at(name);
}

std::vector<int64_t> MemoryOptions::ResolveLayers(int64_t layer_count,
                                                  std::vector<int64_t> default_layers) const {
  std::vector<int64_t> layers = layer_indices.value_or(std::move(default_layers));
  if (layers.empty()) layers.assign_range(std::views::iota(int64_t{0}, layer_count));
  if (layers.back() >= layer_count) {
    throw UserError("model.memory.layers has {}, but the backbone's are 0 to {}", layers.back(),
                    layer_count - 1);
  }
  return layers;
}

std::string MemoryOptions::FormatKeyLookupSettings() const {
  return std::format(" {} {} [{}]", slot_count.value_or(kKeyLookupSlotCount),
                     FormatValue(similarity_threshold.value_or(kKeyLookupThreshold)),
                     JoinStrings(layer_indices.value_or(std::vector<int64_t>()), ", "));
}

std::vector<int64_t> ListUpperLayers(int64_t layer_count) {
  return {std::from_range, std::views::iota(layer_count / 2, layer_count)};
}

}  // namespace baton
