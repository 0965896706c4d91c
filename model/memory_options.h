// The config sections that select the memory and the weights to train. Independent of LibTorch.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace baton {

// The attention mask among the rows of one block of memory tokens.
enum class MemoryMask {
  kCausal,
  kBlocks,  // They all attend to each other: MemoryTokenCounts::is_bidirectional.
};

using MemoryValue = std::variant<bool, int64_t, double, std::string>;

// Returns `value` as a config has it.
std::string FormatMemoryValue(const MemoryValue& value);

// The config key model.memory.<name>, which a memory declares for itself.
struct MemoryKey {
  std::string name;
  MemoryValue default_value;  // Its alternative is the key's type.
  std::string help;
  double min = 0, max = 1e6;         // Of a number.
  std::vector<std::string> choices;  // Of a string.
  // If false, the weights don't depend on the key, and it may differ when a model is evaluated.
  bool defines_model = true;
};

// In MemoryOptions::sink_count: the value `true`, which is 1 for ARMT and 4 for a cache.
inline constexpr int64_t kDefaultSinkCount = -1;

// What `auto` means for model.memory.slots and threshold in CAMELoT's lookup by key.
inline constexpr int64_t kKeyLookupSlotCount = 10000;
inline constexpr double kKeyLookupThreshold = 0.93;

// Returns the upper half of the layers, which is the default of several memories.
std::vector<int64_t> ListUpperLayers(int64_t layer_count);

// An empty optional is `auto`. A MemoryFactory gets sink_count and `values` resolved.
struct MemoryOptions {
  std::vector<std::string> ListKinds() const;
  bool HasKind(std::string_view name) const;
  // Returns the value of a MemoryKey, whose default_value must hold a T.
  template <typename T>
  const T& GetValue(const std::string& name) const {
    return std::get<T>(FindValue(name));
  }
  const MemoryValue& FindValue(const std::string& name) const;
  // Returns the layers of model.memory.layers, whose `auto` is `default_layers` (empty for all).
  // Throws a UserError if the backbone lacks one.
  std::vector<int64_t> ResolveLayers(int64_t layer_count,
                                     std::vector<int64_t> default_layers = {}) const;
  // Returns slots, threshold and layers as the digest of a memory with retrieves_key_values has
  // them.
  std::string FormatKeyLookupSettings() const;

  std::string kind = "rmt";  // One of ListMemoryKinds(), or several joined by commas.
  int64_t token_count = 16;
  int64_t key_dim = 64;              // ARMT: the size of a key before the feature map.
  bool normalizes_features = false;  // ARMT: scale each feature vector to unit L2 norm.
  bool rescales_memory = false;      // RMT: scale each written row to the initial memory's RMS.
  // Transformer-XL: cached tokens per layer. Empty is no cache, or one segment if `kind` is "xl".
  std::optional<int64_t> cache_length;
  MemoryMask mask = MemoryMask::kCausal;
  std::optional<int64_t> slot_count;  // CAMELoT: slots per KV head and layer.
  // CAMELoT: a key is merged into a slot if their cosine similarity is above this.
  std::optional<double> similarity_threshold;
  // For the memories that have a state in chosen layers: ascending, or an empty list for all.
  std::optional<std::vector<int64_t>> layer_indices;
  bool has_window = false;  // Attention also reaches the previous segment, as in ARMT's later code.
  // ARMT's learned tokens before the text, or else the sample's first tokens that a cache keeps.
  std::optional<int64_t> sink_count;
  std::map<std::string, MemoryValue> values;  // By MemoryKey::name; an absent one is its default.
};

// Returns the valid values of MemoryOptions::kind in sorted order, registered ones included.
std::vector<std::string> ListMemoryKinds();
// Returns the keys that one of ListMemoryKinds() declares.
const std::vector<MemoryKey>& ListMemoryKeys(const std::string& kind);

// Which weights train besides the memory's. kLora and kAdapter freeze the backbone.
enum class TuningKind { kFull, kLora, kAdapter };

// In TuningOptions::targets: every linear module of a block, as transformers has them.
inline constexpr const char* kAllLoraTargets = "all";

struct TuningOptions {
  TuningKind kind = TuningKind::kFull;
  int64_t rank = 8;   // LoRA's rank, or the adapter's bottleneck size.
  double alpha = 32;  // LoRA's update is scaled by alpha / rank.
  // The linear layers that LoRA updates: kAllLoraTargets, the family's transformers names or their
  // suffixes, and the fused kProjectionNames (tuning/projections.h). Empty is kAllLoraTargets.
  std::vector<std::string> targets;
};

}  // namespace baton
