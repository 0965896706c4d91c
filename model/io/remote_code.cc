#include "model/io/remote_code.h"

#include <array>
#include <nlohmann/json.hpp>
#include <ranges>
#include "model/io/armt_config.h"

namespace baton {
namespace {

// #embed is C23 and C++26. GCC lists the embedded files in its dependency output.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wc23-extensions"
#endif
// clang-format off
constexpr char kArmtSource[] = {
#embed "remote_code/baton_armt.py" suffix(, 0)
};
constexpr char kCacheSource[] = {
#embed "remote_code/baton_cache.py" suffix(, 0)
};
constexpr char kCellSource[] = {
#embed "remote_code/baton_cell.py" suffix(, 0)
};
constexpr char kStepSource[] = {
#embed "remote_code/baton_step.py" suffix(, 0)
};
constexpr char kConfigurationSource[] = {
#embed "remote_code/configuration_baton.py" suffix(, 0)
};
constexpr char kModelingSource[] = {
#embed "remote_code/modeling_baton.py" suffix(, 0)
};
constexpr char kTokenizationSource[] = {
#embed "remote_code/tokenization_baton.py" suffix(, 0)
};
// clang-format on

}  // namespace

std::span<const PythonFile> ListModelModuleFiles() {
  static constexpr std::array kFiles = {PythonFile{"baton_armt.py", kArmtSource},
                                        PythonFile{"baton_cache.py", kCacheSource},
                                        PythonFile{"baton_cell.py", kCellSource},
                                        PythonFile{"baton_step.py", kStepSource},
                                        PythonFile{"configuration_baton.py", kConfigurationSource},
                                        PythonFile{"modeling_baton.py", kModelingSource}};
  return kFiles;
}

PythonFile GetTokenizerModuleFile() { return {"tokenization_baton.py", kTokenizationSource}; }

bool IsSupportedByModelModule(const Architecture& backbone, const MemoryOptions& memory) {
  return (memory.kind == "rmt" || memory.kind == "armt") && !memory.cache_length &&
         backbone.head_kind() == HeadKind::kLanguageModel && MatchesConfigJson(backbone);
}

nlohmann::json MakeModuleOptions(const Architecture& backbone, const MemoryOptions& memory,
                                 int64_t segment_length) {
  const auto all_layers = std::views::iota(int64_t{0}, backbone.layer_count);
  std::vector<int64_t> sliding_windows;
  for (const int64_t layer : all_layers)
    sliding_windows.push_back(backbone.GetLayerSpec(layer).window);
  std::vector<int64_t> layers = memory.layer_indices.value_or(std::vector<int64_t>());
  if (layers.empty()) layers = std::ranges::to<std::vector>(all_layers);
  const int64_t sink_count =
      memory.sink_count == kDefaultSinkCount ? 1 : memory.sink_count.value_or(0);
  return {{"kind", memory.kind},
          {"segment_length", segment_length},
          {"prefix_length", memory.kind == "rmt" ? memory.token_count : sink_count},
          {"suffix_length", memory.token_count},
          {"has_bidirectional_blocks", memory.mask == MemoryMask::kBlocks},
          {"has_window", memory.has_window},
          {"sliding_windows", sliding_windows},
          {"rescales_memory", memory.rescales_memory},
          {"layers", layers},
          {"key_dim", memory.key_dim},
          {"normalizes_features", memory.normalizes_features},
          {"has_correction", GetArmtFlag(memory, "correction")},
          {"has_denominator", GetArmtFlag(memory, "denominator")}};
}

}  // namespace baton
