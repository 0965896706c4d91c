#include "model/memories/camelot_settings.h"

#include <algorithm>
#include <format>
#include <string_view>

#include "base/error.h"
#include "base/strings.h"
#include "kernels/raw/nearest_keys_args.h"

namespace baton {
namespace {

// What `auto` means for a lookup. docs/results/memories.md has the measurements.
struct AutoValues {
  int64_t slot_count;
  double similarity_threshold;
};
constexpr AutoValues kQueryLookupValues = {2048, 0.98};
constexpr AutoValues kKeyLookupValues = {kKeyLookupSlotCount, kKeyLookupThreshold};

// Returns `distance`, limited to the distances that `layer` can have been trained on.
int64_t LimitDistance(int64_t distance, const Architecture& backbone, int64_t layer) {
  if (backbone.rotary_frequencies.empty()) return 0;
  const int64_t window = backbone.GetLayerSpec(layer).window;
  return std::min({distance, backbone.max_position_count - 1, window > 0 ? window - 1 : distance});
}

// Throws a UserError if the key `name`, which has no effect without `requirement`, is set.
void RejectUnusedKey(const MemoryOptions& options, const std::string& name,
                     std::string_view requirement) {
  const std::vector<MemoryKey> keys = CamelotSettings::DeclareKeys();
  if (options.FindValue(name) != std::ranges::find(keys, name, &MemoryKey::name)->default_value)
    throw UserError("model.memory.{} needs {}", name, requirement);
}

}  // namespace

std::vector<MemoryKey> CamelotSettings::DeclareKeys() {
  return {
      {.name = "lookup",
       .default_value = std::string("query"),
       .help = "What CAMELoT searches its slots with. key is the form of the paper.",
       .choices = {"query", "key"},
       .defines_model = false},
      {.name = "neighbors",
       .default_value = int64_t{8},
       .help = "The number of CAMELoT's slots that each query attends to.",
       .min = 1,
       .max = raw::kMaxNeighborCount,
       .defines_model = false},
      {.name = "distance",
       .default_value = int64_t{1024},
       .help = "With rotary positions, how far before a query CAMELoT puts its slots. It is "
               "limited to the backbone's context length and sliding window.",
       .defines_model = false},
      {.name = "penalty",
       .default_value = 3.0,
       .help =
           "With learned positions, what CAMELoT subtracts from the attention scores of its slots.",
       .min = -100,
       .max = 100,
       .defines_model = false}};
}

CamelotSettings::CamelotSettings(const MemoryOptions& options, const Architecture& backbone)
    : looks_up_by_query(options.GetValue<std::string>("lookup") == "query"),
      has_learned_positions(backbone.rotary_frequencies.empty()),
      neighbor_count(options.GetValue<int64_t>("neighbors")),
      score_offset(has_learned_positions ? -options.GetValue<double>("penalty") : 0) {
  const AutoValues& auto_values = looks_up_by_query ? kQueryLookupValues : kKeyLookupValues;
  slot_count = options.slot_count.value_or(auto_values.slot_count);
  similarity_threshold = options.similarity_threshold.value_or(auto_values.similarity_threshold);
  if (!looks_up_by_query) {
    for (const char* name : {"neighbors", "distance", "penalty"})
      RejectUnusedKey(options, name, "model.memory.lookup=query");
    layers = options.ResolveLayers(backbone.layer_count);
    digest_text = options.FormatKeyLookupSettings();
    return;
  }
  if (has_learned_positions) {
    RejectUnusedKey(options, "distance", "a backbone with rotary positions, such as llama");
  } else {
    RejectUnusedKey(options, "penalty", "a backbone with learned positions, such as gpt2");
  }
  // The lower layers attend mostly by position, so retrieved keys only disturb them.
  layers = options.ResolveLayers(backbone.layer_count, ListUpperLayers(backbone.layer_count));
  for (const int64_t layer : layers) {
    distances.push_back(LimitDistance(options.GetValue<int64_t>("distance"), backbone, layer));
  }
  digest_text =
      std::format(" {} {} [{}] query {} {} [{}]", slot_count, FormatValue(similarity_threshold),
                  JoinStrings(layers, ", "), neighbor_count, FormatValue(score_offset),
                  JoinStrings(distances, ", "));
}

}  // namespace baton
