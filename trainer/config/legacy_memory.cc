#include "trainer/config/legacy_memory.h"

#include <algorithm>
#include <array>
#include <utility>

namespace baton {
namespace {

using Layers = std::vector<int64_t>;

constexpr const char* kLookupKey = "lookup";
constexpr const char* kLegacyLookup = "key";

bool HasLegacyLookup(const MemoryOptions& options) {
  const auto entry = options.values.find(kLookupKey);
  return entry != options.values.end() && entry->second == MemoryValue(kLegacyLookup);
}

// Returns true if `auto` in slots, threshold and layers behaves as their legacy defaults do.
bool HasLegacyAutoValues(const MemoryOptions& options) {
  constexpr std::array kKinds = {"armt", "gated_rmt", "memory_transformer", "none", "rmt", "xl"};
  return std::ranges::contains(kKinds, options.kind) ||
         (options.kind == "camelot" && HasLegacyLookup(options));
}

void ReplaceAutoWithLegacyDefaults(MemoryOptions& options) {
  options.slot_count = options.slot_count.value_or(kKeyLookupSlotCount);
  options.similarity_threshold = options.similarity_threshold.value_or(kKeyLookupThreshold);
  options.layer_indices = options.layer_indices.value_or(Layers());
}

bool IsExplicit(const Config& config, const std::string& name) {
  return config.explicit_keys.contains("model.memory." + name);
}

}  // namespace

void ApplyLegacyMemoryDefaults(Config& config) {
  MemoryOptions& memory = config.model.memory;
  if (memory.kind == "xl" && !IsExplicit(config, "sink")) memory.sink_count = 0;
  if (memory.kind == "camelot" && !IsExplicit(config, kLookupKey))
    memory.values[kLookupKey] = kLegacyLookup;
  if (memory.kind == "armt" && !memory.layer_indices.value_or(Layers()).empty())
    config.model.ignored_memory_layers = std::exchange(*memory.layer_indices, {});
  // A memory that a program registered for those releases declares no keys.
  if (memory.ListKinds().size() == 1 && ListMemoryKeys(memory.kind).empty())
    ReplaceAutoWithLegacyDefaults(memory);
}

void ResetKeyLookupDefaults(const MemoryOptions& stored, const std::set<std::string>& explicit_keys,
                            MemoryOptions& requested) {
  if (!HasLegacyLookup(stored) || HasLegacyLookup(requested)) return;
  const auto reset_value = [&](const std::string& name, auto& value, const auto& legacy_default) {
    if (!explicit_keys.contains("model.memory." + name) && value == legacy_default) value.reset();
  };
  reset_value("slots", requested.slot_count, kKeyLookupSlotCount);
  reset_value("threshold", requested.similarity_threshold, kKeyLookupThreshold);
  reset_value("layers", requested.layer_indices, Layers());
}

void KeepLegacyMemoryDefaults(const Config& stored, Config& requested) {
  const MemoryOptions& stored_memory = stored.model.memory;
  MemoryOptions& memory = requested.model.memory;
  const auto keep_value = [&](const char* name, auto member, const auto& legacy_default) {
    if (!IsExplicit(requested, name) && stored_memory.*member == legacy_default)
      memory.*member = legacy_default;
  };
  keep_value("slots", &MemoryOptions::slot_count, kKeyLookupSlotCount);
  keep_value("threshold", &MemoryOptions::similarity_threshold, kKeyLookupThreshold);
  keep_value("layers", &MemoryOptions::layer_indices, Layers());
  keep_value("sink", &MemoryOptions::sink_count, int64_t{0});
  if (!IsExplicit(requested, kLookupKey) && HasLegacyLookup(stored_memory))
    memory.values[kLookupKey] = kLegacyLookup;
  ResetKeyLookupDefaults(stored_memory, requested.explicit_keys, memory);
  const Layers& ignored_layers = stored.model.ignored_memory_layers;
  if (ignored_layers.empty()) return;
  requested.model.ignored_memory_layers = ignored_layers;
  if (memory.layer_indices == ignored_layers) memory.layer_indices = stored_memory.layer_indices;
}

void NormalizeMemoryForDigest(Config& config) {
  MemoryOptions& memory = config.model.memory;
  const Layers ignored_layers = std::exchange(config.model.ignored_memory_layers, {});
  if (!HasLegacyAutoValues(memory)) return;
  ReplaceAutoWithLegacyDefaults(memory);
  if (memory.kind != "xl" && memory.sink_count == kAuto) memory.sink_count = 0;
  if (memory.kind == "armt" && memory.layer_indices->empty()) memory.layer_indices = ignored_layers;
}

MemoryOptions MakeImpliedMemoryOptions(const MemoryOptions& options) {
  MemoryOptions implied;
  if (options.HasKind("camelot")) implied.values[kLookupKey] = kLegacyLookup;
  if (HasLegacyAutoValues(options)) {
    ReplaceAutoWithLegacyDefaults(implied);
    implied.sink_count = 0;
  }
  return implied;
}

std::string FormatLegacyMemoryOverride(const MemoryOptions& options) {
  if (options.kind == "xl" && options.sink_count != 0) return "model.memory.sink=0";
  if (options.kind == "camelot" && !HasLegacyLookup(options)) return "model.memory.lookup=key";
  return "";
}

}  // namespace baton
