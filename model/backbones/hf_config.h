// Helpers that the families share to read and write a Hugging Face config.json. An invalid or
// unsupported value is a UserError that names its key.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "model/architecture.h"

namespace baton::hf_config {

using nlohmann::json;

// Returns config[key], or `default_value` if it is absent or null, as transformers does.
template <typename Value>
Value GetValue(const json& config, const char* key, const Value& default_value) {
  return config.contains(key) && !config[key].is_null() ? config[key].get<Value>() : default_value;
}

// Returns true if `config` is that of the authors' ARMT (io/armt_config.h) and not of a backbone.
inline bool IsArmtConfig(const json& config) {
  const json model_type = GetValue(config, "model_type", json());
  return model_type == "armt" || model_type == "armt_sw";
}

// Returns `config` with the entries of `defaults` whose keys it lacks. A null value remains.
json AddDefaults(json config, const json& defaults);

// GetValue() for a size, which must be from 1 to kMaxArchitectureSize.
int64_t GetSize(const json& config, const char* key, int64_t default_value);

// Throws unless config[key] is absent or one of `supported_values`, whose first is the default.
void RequireValue(const json& config, const char* key, const std::vector<json>& supported_values);

// Throws unless `dividend` is a multiple of `divisor`. The names are for the message.
void RequireMultiple(int64_t dividend, const char* dividend_name, int64_t divisor,
                     const char* divisor_name);

// Sets kv_head_count and head_dim for multi-head attention, from hidden_size and head_count.
void SetMultiHeadSizes(Architecture& architecture);

// Returns true if config[key] names the exact GELU, and false for its tanh approximation. Throws
// for any other activation.
bool IsExactGelu(const json& config, const char* key, const std::string& default_activation);

// Returns the size keys under the names that every family but GPT-2 uses.
json MakeStandardSizeConfig(const ResolvedBackboneShape& shape, int64_t default_intermediate_size,
                            int64_t max_position_count);

}  // namespace baton::hf_config
