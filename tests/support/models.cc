#include "tests/support/models.h"

#include <ATen/CPUGeneratorImpl.h>

#include "base/random.h"

namespace baton::test {

std::vector<std::string> ListModelVariants() {
  return {"gpt2_rmt",
          "llama_rmt_cache_sink",
          "neox_xl",
          "gpt2_armt_adapter",
          "llama_armt_normalized",
          "llama_armt_normalized_window_sink_layers",
          "llama_gated_lora",
          "gpt2_tokens",
          "neox_none_lora",
          "llama_camelot",
          "llama_camelot_query",
          "bert_rmt",
          "gpt2_rmt_blocks",
          "neox_rmt_rescaled_window_lora"};
}

std::unique_ptr<Model> MakeSmallModel(const std::string& variant, at::Device device,
                                      at::ScalarType compute_dtype, WeightSharding sharding) {
  const auto has_word = [&](const char* word) { return variant.find(word) != std::string::npos; };
  const BackboneShape shape{.layer_count = 3,
                            .hidden_size = 32,
                            .head_count = 4,
                            .kv_head_count = has_word("llama") || has_word("qwen3") ? 2 : 4,
                            .intermediate_size = 40,
                            .vocab_size = kVocabSize};
  const char* kind = has_word("_armt")      ? "armt"
                     : has_word("_rmt")     ? "rmt"
                     : has_word("_xl")      ? "xl"
                     : has_word("_gated")   ? "gated_rmt"
                     : has_word("_tokens")  ? "memory_transformer"
                     : has_word("_camelot") ? "camelot"
                                            : "none";
  Architecture backbone = MakeArchitecture(variant.substr(0, variant.find('_')), shape,
                                           kSegmentLength + (has_word("bert") ? 5 : 4));
  if (backbone.is_encoder) {
    backbone.cls_id = 1;
    backbone.sep_id = 2;
    backbone.class_names.resize(kVocabSize);
  }
  if (has_word("_sliding")) {
    backbone.sliding_layers = {1};
    backbone.sliding_layer_spec = {.window = 4, .rotary_frequencies = {1, 0.5, 0.25, 0.125}};
  }
  MemoryOptions memory{.kind = kind,
                       .token_count = 2,
                       .key_dim = 64,
                       .normalizes_features = has_word("_normalized"),
                       .rescales_memory = has_word("_rescaled"),
                       .mask = has_word("_blocks") ? MemoryMask::kBlocks : MemoryMask::kCausal,
                       .slot_count = has_word("_few") ? 3 : 7,
                       .similarity_threshold = 0.6,
                       .has_window = has_word("_window")};
  // One cache is longer than a segment, and one shorter.
  if (has_word("_cache")) memory.cache_length = 3;
  if (has_word("_xl")) {
    memory.cache_length = 7;
    memory.sink_count = 0;
  }
  if (has_word("_sink")) memory.sink_count = has_word("_sinks") ? 2 : kDefaultSinkCount;
  if (has_word("_camelot")) memory.layer_indices = std::vector<int64_t>{1, 2};
  if (has_word("_camelot"))
    memory.values["lookup"] = std::string(has_word("_query") ? "query" : "key");
  if (has_word("_query")) {
    memory.values["neighbors"] = int64_t{3};
    if (has_word("gpt2")) {
      memory.values["penalty"] = 0.5;
    } else {
      memory.values["distance"] = int64_t{7};
    }
  }
  if (has_word("_layers")) memory.layer_indices = std::vector<int64_t>{1};
  if (has_word("_nocorrection")) memory.values["correction"] = false;
  if (has_word("_nodenominator")) memory.values["denominator"] = false;
  const ModelSpec spec{backbone,
                       memory,
                       kSegmentLength,
                       {.kind = has_word("_lora")      ? TuningKind::kLora
                                : has_word("_adapter") ? TuningKind::kAdapter
                                                       : TuningKind::kFull,
                        .rank = 2,
                        .alpha = 3}};
  auto model =
      std::make_unique<Model>(spec, device, compute_dtype, /*is_trainable=*/true, sharding);
  const at::Generator generator = at::detail::createCPUGenerator(1);
  for (const Parameter& weight : model->weights().parameters()) {
    const double mean = weight.name.ends_with("norm.weight") ? 1 : 0;
    // ARMT writes back what it reads. With a loop gain near 1, that would amplify even fp32's
    // rounding errors.
    const double stddev = weight.name.ends_with("value.weight") ? 0.03 : 0.15;
    model->weights().SetWeight(weight,
                               at::empty(weight.master.sizes()).normal_(mean, stddev, generator));
  }
  return model;
}

std::vector<int32_t> MakeRandomTokens(uint64_t seed, int64_t count) {
  Rng rng(seed);
  std::vector<int32_t> tokens(count);
  for (int32_t& token : tokens) token = rng.NextIndex(kVocabSize);
  return tokens;
}

double ComputeRelativeError(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor reference = expected.detach().to(at::kCPU, at::kDouble);
  const double error =
      (actual.detach().to(at::kCPU, at::kDouble) - reference).norm().item<double>();
  return error == 0 ? 0 : error / reference.norm().item<double>();
}

}  // namespace baton::test
