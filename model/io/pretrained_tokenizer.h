// The tokenizer that transformers' AutoTokenizer builds from a model directory, as one
// tokenizer.json. See tokenizer_classes.h for why that can differ from the directory's file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace baton {

struct PretrainedTokenizer {
  std::filesystem::path source;  // The path of tokenizer.json, for error messages.
  // The resulting tokenizer.json. The ids of its added tokens are placeholders; `tokenizers`
  // assigns them on loading.
  std::string json;
  // The ids that its post-processor puts before and after a text.
  std::vector<int64_t> leading_ids, trailing_ids;
  std::string eos_token;  // Empty unless a file names it.
  // Set only for BertTokenizer and RobertaTokenizer, whose post-processor consists of these two
  // tokens.
  std::string cls_token, sep_token;
};

// `path` is a model directory, or a tokenizer.json, which is then read without the other files
// of its directory. Throws a UserError for an unsupported tokenizer class.
PretrainedTokenizer ReadPretrainedTokenizer(const std::filesystem::path& path);

}  // namespace baton
