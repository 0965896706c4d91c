#include "model/backbones/hf_config.h"

#include <algorithm>

#include "base/error.h"

namespace baton::hf_config {

json AddDefaults(json config, const json& defaults) {
  for (const auto& entry : defaults.items()) config.emplace(entry.key(), entry.value());
  return config;
}

int64_t GetSize(const json& config, const char* key, int64_t default_value) {
  const auto size = GetValue(config, key, default_value);
  if (size < 1 || size > kMaxArchitectureSize) {
    throw UserError("{} must be from 1 to {}", key, kMaxArchitectureSize);
  }
  return size;
}

void RequireValue(const json& config, const char* key, const std::vector<json>& supported_values) {
  const json value = GetValue(config, key, supported_values.front());
  if (!std::ranges::contains(supported_values, value)) {
    throw UserError("{} = {} is not supported; use a model with {} = {}", key, value.dump(), key,
                    supported_values.front().dump());
  }
}

void RequireMultiple(int64_t dividend, const char* dividend_name, int64_t divisor,
                     const char* divisor_name) {
  if (dividend % divisor != 0) {
    throw UserError("the {} ({}) must be a multiple of the {} ({})", dividend_name, dividend,
                    divisor_name, divisor);
  }
}

void SetMultiHeadSizes(Architecture& architecture) {
  RequireMultiple(architecture.hidden_size, "width", architecture.head_count, "number of heads");
  architecture.kv_head_count = architecture.head_count;
  architecture.head_dim = architecture.hidden_size / architecture.head_count;
}

bool IsExactGelu(const json& config, const char* key, const std::string& default_activation) {
  RequireValue(config, key,
               {default_activation, "gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh"});
  return GetValue(config, key, default_activation) == "gelu";
}

json MakeStandardSizeConfig(const ResolvedBackboneShape& shape, int64_t default_intermediate_size,
                            int64_t max_position_count) {
  return {{"num_hidden_layers", shape.layer_count},
          {"hidden_size", shape.hidden_size},
          {"num_attention_heads", shape.head_count},
          {"intermediate_size", shape.intermediate_size.value_or(default_intermediate_size)},
          {"max_position_embeddings", max_position_count}};
}

}  // namespace baton::hf_config
