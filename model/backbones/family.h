// A backbone family: how its Hugging Face config.json and weight names map to Baton's. Each family
// has a file in this directory and an entry in registry.cc.
#pragma once

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/architecture.h"

namespace baton {

// The Hugging Face names of a family's weights. For GPT-2, "layers.3.qkv.weight" is
//
//   transformer.      h             .3.   attn.c_attn      .weight
//   base_model_prefix layers_module       modules["qkv"]
struct WeightNames {
  std::string base_model_prefix;  // Precedes every module except head_modules.
  std::string layers_module;
  // By Baton's module name. The tensors of several modules are concatenated along dimension 0.
  std::map<std::string, std::vector<std::string>> modules;
  bool has_transposed_layer_weights = false;  // Stored as [in, out], as Conv1D does.
  bool has_qkv_grouped_by_head = false;  // Rows are [head, 3, head_dim], not [3, head, head_dim].
  std::set<std::string> head_modules = {"head", "classifier"};  // Baton's names.
  // Hugging Face modules that a checkpoint may have, but that the family's model does not use.
  std::vector<std::string> unused_modules;
};

// How the family's tokenizer in transformers joins two texts.
enum class PairTemplate {
  kTokenTypes,       // CLS A SEP B SEP, where B and its SEP have token type 1.
  kDoubleSeparator,  // CLS A SEP SEP B SEP, all with token type 0.
};

struct BackboneFamily {
  std::string_view name;                   // Architecture::family, and the value of model.arch.
  std::string_view model_type;             // The value in config.json.
  int64_t default_eos_id = -1;             // See GetDefaultEosId().
  std::string_view classifier_class_name;  // See GetClassifierClassName(); empty for a decoder.
  bool supports_grouped_query_attention = false;
  PairTemplate pair_template = PairTemplate::kTokenTypes;
  // Reads the family's keys of config.json. Throws a UserError for an unsupported setting.
  Architecture (*read_config)(const nlohmann::json& config) = nullptr;
  // Returns the size keys of config.json for a new backbone. `max_row_count` is as for
  // MakeArchitecture().
  nlohmann::json (*make_size_config)(const ResolvedBackboneShape& shape,
                                     int64_t max_row_count) = nullptr;
  WeightNames weight_names;
  // The model_type of a multimodal model whose text model has this family, and a function that
  // returns the text model's config.json from it. Null if there is no such model.
  const char* multimodal_model_type = nullptr;
  nlohmann::json (*extract_text_config)(const nlohmann::json& config) = nullptr;
};

BackboneFamily DescribeBertFamily();
BackboneFamily DescribeGemma3Family();
BackboneFamily DescribeGpt2Family();
BackboneFamily DescribeGptNeoxFamily();
BackboneFamily DescribeLlamaFamily();
BackboneFamily DescribeMistralFamily();
BackboneFamily DescribeQwen2Family();
BackboneFamily DescribeQwen3Family();
BackboneFamily DescribeRobertaFamily();

// Returns the values of model.arch.
std::vector<std::string> ListBackboneFamilyNames();

// Returns the family that Architecture::family names. Throws a UserError for an unknown name.
const BackboneFamily& GetBackboneFamily(std::string_view name);

}  // namespace baton
