// The table of memory kinds, and the functions that use it.
#include "model/memories/registry.h"

#include <map>
#include <ranges>

#include "base/error.h"
#include "base/logging.h"
#include "base/strings.h"
#include "model/composition/memory_list.h"
#include "model/memories/armt.h"
#include "model/memories/camelot.h"
#include "model/memories/gated_deltanet.h"
#include "model/memories/gated_rmt.h"
#include "model/memories/layer_input_cache.h"
#include "model/memories/memory_transformer.h"
#include "model/memories/rmt.h"
#include "model/memories/titans.h"
#include "model/packed_batch.h"

namespace baton {
namespace {

using Memories = std::vector<std::unique_ptr<Memory>>;

constexpr int64_t kCacheSinkCount = 4;  // As in Xiao et al. (2023).

struct MemoryKind {
  MemoryFactory factory;  // Null if the kind has no memory besides a LayerInputCache.
  std::vector<MemoryKey> keys;
};

// RegisterMemory() adds entries before Main() starts, so no lock is needed.
std::map<std::string, MemoryKind>& GetKinds() {
  static std::map<std::string, MemoryKind> kinds = {
      {"armt", {MakeMemoryOf<Armt>, Armt::DeclareKeys()}},
      {"camelot", {MakeMemoryOf<Camelot>, Camelot::DeclareKeys()}},
      {"gated_deltanet", {MakeMemoryOf<GatedDeltaNet>, GatedDeltaNet::DeclareKeys()}},
      {"gated_rmt", {MakeMemoryOf<GatedRmt>}},
      {"memory_transformer", {MakeMemoryOf<MemoryTransformer>}},
      {"none", {}},
      {"rmt", {MakeMemoryOf<Rmt>}},
      {"titans", {MakeMemoryOf<Titans>, Titans::DeclareKeys()}},
      {"xl", {}},
  };
  return kinds;
}

bool HasDefaultCache(const MemoryOptions& options, const Architecture& backbone) {
  return options.HasKind("xl") ||
         (options.HasKind("camelot") && Camelot::UsesCache(options, backbone));
}

// Returns `options` with a value for each declared key and for sink_count.
MemoryOptions ResolveOptions(MemoryOptions options, const Architecture& backbone) {
  for (const std::string& kind : options.ListKinds()) {
    for (const MemoryKey& key : ListMemoryKeys(kind))
      options.values.try_emplace(key.name, key.default_value);
  }
  const bool has_default_cache = HasDefaultCache(options, backbone);
  const bool is_armt = options.HasKind("armt");
  if (!options.sink_count)
    options.sink_count = has_default_cache && !is_armt ? kDefaultSinkCount : 0;
  if (options.sink_count == kDefaultSinkCount) options.sink_count = is_armt ? 1 : kCacheSinkCount;
  if (options.sink_count > 0 && !is_armt && !has_default_cache && !options.cache_length) {
    throw UserError(
        "model.memory.sink needs armt or a cache, and {} memory on {} has neither; leave it out",
        options.kind, backbone.family);
  }
  return options;
}

std::string FormatChangedKeys(const std::vector<MemoryKey>& keys, const MemoryOptions& options) {
  std::string text;
  for (const MemoryKey& key : keys) {
    const MemoryValue& value = options.values.at(key.name);
    if (value != key.default_value)
      text += std::format(" {}={}", key.name, FormatMemoryValue(value));
  }
  return text;
}

// Returns the form and size of the cache or window that `options` adds to `memories`, if any.
std::optional<LayerInputCache::Options> ChooseCache(const MemoryOptions& options,
                                                    const Memories& memories,
                                                    const Architecture& backbone,
                                                    int64_t segment_length) {
  const bool has_default_cache = HasDefaultCache(options, backbone);
  if (!has_default_cache && !options.cache_length) {
    if (!options.has_window) return std::nullopt;
    return LayerInputCache::Options{.cache_length = segment_length, .is_window = true};
  }
  if (options.has_window) {
    throw UserError(
        "model.memory.window and the cache of {} memory both keep the previous segment; use one",
        options.kind);
  }
  if (backbone.rotary_frequencies.empty()) {
    throw UserError(
        "Transformer-XL's cache needs relative positions, and {} learns absolute ones; "
        "use a backbone with rotary positions, such as llama",
        backbone.family);
  }
  if (options.kind == "none") throw UserError("for a cache alone, set model.memory.kind to xl");
  LayerInputCache::Options cache{options.cache_length.value_or(segment_length),
                                 *options.sink_count};
  // With ARMT, model.memory.sink is its learned token.
  if (options.HasKind("armt")) cache.sink_count = has_default_cache ? kCacheSinkCount : 0;
  if (options.cache_length) return cache;

  // `auto` is limited to the positions that the backbone has left. CAMELoT also works with none.
  int64_t free_count = backbone.max_position_count - segment_length - cache.sink_count;
  for (const std::unique_ptr<Memory>& memory : memories)
    free_count -= CountExtraPositions(memory->spec().token_counts, backbone);
  if (free_count <= 0 && !options.HasKind("xl")) return std::nullopt;
  cache.cache_length = std::clamp<int64_t>(free_count, 1, segment_length);
  return cache;
}

// Returns the layers in which none of `memories` mixes tokens. Throws a UserError if there is none.
std::vector<int64_t> ListAttentionLayers(const MemoryOptions& options, const Memories& memories,
                                         const Architecture& backbone) {
  std::vector<int64_t> layers;
  for (int64_t layer = 0; layer < backbone.layer_count; ++layer) {
    const auto mixes_tokens = [&](const std::unique_ptr<Memory>& memory) {
      return memory->spec().mixes_tokens && memory->spec().HasHooksAt(layer);
    };
    if (std::ranges::none_of(memories, mixes_tokens)) layers.push_back(layer);
  }
  if (layers.empty()) {
    throw UserError(
        "{} memory leaves no attention layer for a cache or window; set fewer model.memory.layers",
        options.kind);
  }
  return layers;
}

}  // namespace

std::vector<std::string> ListMemoryKinds() {
  return GetKinds() | std::views::keys | std::ranges::to<std::vector>();
}

const std::vector<MemoryKey>& ListMemoryKeys(const std::string& kind) {
  return GetKinds().at(kind).keys;
}

void RegisterMemory(const std::string& kind, MemoryFactory factory, std::vector<MemoryKey> keys) {
  const bool is_new = GetKinds().emplace(kind, MemoryKind{factory, std::move(keys)}).second;
  CHECK(is_new) << "memory kind '" << kind << "' is already registered";
}

std::map<std::string, MemorySpec> GetMemorySpecsByKind(const MemoryOptions& options,
                                                       const Architecture& backbone) {
  const MemoryOptions resolved_options = ResolveOptions(options, backbone);
  std::map<std::string, MemorySpec> specs;
  for (const std::string& kind : options.ListKinds()) {
    if (const MemoryFactory factory = GetKinds().at(kind).factory)
      specs[kind] = factory(resolved_options, backbone)->spec();
  }
  return specs;
}

MemoryList MakeMemories(const MemoryOptions& requested_options, const Architecture& backbone,
                        int64_t segment_length) {
  const MemoryOptions options = ResolveOptions(requested_options, backbone);
  Memories memories;
  for (const std::string& name : options.ListKinds()) {
    const auto& [factory, keys] = GetKinds().at(name);
    if (factory == nullptr) continue;
    MemorySpec& spec = memories.emplace_back(factory(options, backbone))->spec_;
    if (!spec.settings_digest_text.empty()) continue;
    if (spec.retrieves_key_values) spec.settings_digest_text = options.FormatKeyLookupSettings();
    spec.settings_digest_text += FormatChangedKeys(keys, options);
  }
  if (auto cache = ChooseCache(options, memories, backbone, segment_length)) {
    cache->layers = ListAttentionLayers(options, memories, backbone);
    memories.push_back(std::make_unique<LayerInputCache>(*cache, backbone));
  }
  if (memories.empty()) memories.push_back(std::make_unique<Memory>());
  memories[0]->spec_.token_counts.is_bidirectional = options.mask == MemoryMask::kBlocks;

  MemoryList list(std::move(memories), backbone.layer_count, options.kind);
  // Layer hooks and the concatenation of memory tokens assume the rows [prefix | text | suffix].
  if (backbone.segment_framing() == SegmentFraming::kClsSep &&
      (list.spec().has_layer_hooks || list.entries().size() > 1)) {
    throw UserError("{} memory is made for decoders, and {} is an encoder; use rmt", options.kind,
                    backbone.family);
  }
  return list;
}

}  // namespace baton
