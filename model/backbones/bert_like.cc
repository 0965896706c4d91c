#include "model/backbones/bert_like.h"

#include <format>

#include "base/error.h"
#include "model/backbones/hf_config.h"

namespace baton::bert_like {
namespace {

using hf_config::GetSize;
using hf_config::GetValue;
using hf_config::RequireValue;
using nlohmann::json;

// Returns the classifier's labels in id order.
std::vector<std::string> ReadClassNames(const json& config) {
  constexpr int64_t kMaxUnnamedClassCount = 100'000;
  const json labels = GetValue(config, "id2label", json());
  // As in transformers, num_labels replaces an id2label of another size with default names.
  const int64_t class_count =
      GetSize(config, "num_labels", labels.is_null() ? 2 : static_cast<int64_t>(labels.size()));
  const bool has_names = class_count == std::ssize(labels);
  if (!has_names && class_count > kMaxUnnamedClassCount) {
    throw UserError("num_labels = {} is above the limit of {}", class_count, kMaxUnnamedClassCount);
  }
  std::vector<std::string> class_names;
  class_names.reserve(class_count);
  for (int64_t id = 0; id < class_count; ++id) {
    class_names.push_back(has_names ? labels.at(std::to_string(id)).get<std::string>()
                                    : std::format("LABEL_{}", id));
  }
  const auto problem_type =
      GetValue<std::string>(config, "problem_type", class_count == 1 ? "regression" : "");
  if (!problem_type.empty() && problem_type != "single_label_classification") {
    throw UserError("a head for {} is not supported; save the encoder without it, with AutoModel",
                    problem_type);
  }
  return class_names;
}

}  // namespace

Architecture ReadConfig(const json& config, const char* classifier_class_name) {
  RequireValue(config, "position_embedding_type", {"absolute"});
  RequireValue(config, "is_decoder", {false});
  RequireValue(config, "add_cross_attention", {false});
  Architecture architecture{.layer_count = GetSize(config, "num_hidden_layers", 12),
                            .hidden_size = GetSize(config, "hidden_size", 768),
                            .head_count = GetSize(config, "num_attention_heads", 12),
                            .intermediate_size = GetSize(config, "intermediate_size", 3072),
                            .vocab_size = GetSize(config, "vocab_size", 30522),
                            .max_position_count = GetSize(config, "max_position_embeddings", 512),
                            .norm_epsilon = GetValue(config, "layer_norm_eps", 1e-12),
                            .uses_exact_gelu = hf_config::IsExactGelu(config, "hidden_act", "gelu"),
                            .has_attention_bias = true,
                            .has_attention_output_bias = true,
                            .has_mlp_bias = true,
                            .has_tied_head = false,
                            .is_encoder = true,
                            .token_type_count = GetSize(config, "type_vocab_size", 2)};
  hf_config::SetMultiHeadSizes(architecture);
  architecture.has_numbered_classes =
      GetValue(config, "architectures", json::array()) == json::array({classifier_class_name});
  if (architecture.has_numbered_classes) architecture.class_names = ReadClassNames(config);
  return architecture;
}

json MakeSizeConfig(const ResolvedBackboneShape& shape, int64_t max_row_count) {
  return hf_config::MakeStandardSizeConfig(shape, 4 * shape.hidden_size, max_row_count);
}

WeightNames MakeWeightNames() {
  return {
      .base_model_prefix = "bert.",
      .layers_module = "encoder.layer",
      .modules = {{"tokens", {"embeddings.word_embeddings"}},
                  {"positions", {"embeddings.position_embeddings"}},
                  {"types", {"embeddings.token_type_embeddings"}},
                  {"embedding_norm", {"embeddings.LayerNorm"}},
                  {"pooler", {"pooler.dense"}},
                  {"classifier", {"classifier"}},
                  {"qkv", {"attention.self.query", "attention.self.key", "attention.self.value"}},
                  {"attention_out", {"attention.output.dense"}},
                  {"attention_norm", {"attention.output.LayerNorm"}},
                  {"mlp_in", {"intermediate.dense"}},
                  {"mlp_out", {"output.dense"}},
                  {"mlp_norm", {"output.LayerNorm"}}}};
}

}  // namespace baton::bert_like
