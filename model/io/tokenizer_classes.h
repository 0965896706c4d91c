// The tokenizer classes of transformers. AutoTokenizer selects one, which keeps only the
// vocabulary, the merges and the post-processor of tokenizer.json and builds the rest from its
// options.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace baton {

// The files of a model directory that select and configure the class.
struct TokenizerClassInputs {
  nlohmann::json model_config = nlohmann::json::object();  // config.json
  nlohmann::json options = nlohmann::json::object();       // tokenizer_config.json
  bool has_options_file = false;
};

// Returns object[key], or null if `key` is absent.
nlohmann::json GetValue(const nlohmann::json& object, const char* key);

// Returns the text of a token, which is a string or an object with the key "content". Returns ""
// for any other value.
std::string GetTokenContent(const nlohmann::json& token);

// Rewrites tokenizer.json (`root`) as the selected class builds it, and adds the class's default
// special tokens to `inputs.options`. Returns the class's name without the suffix "Fast", or "" if
// the file is used as it is. Throws a UserError for an unsupported class.
std::string ApplyTokenizerClass(TokenizerClassInputs& inputs, nlohmann::json& root);

}  // namespace baton
