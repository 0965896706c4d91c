// Reads and writes the subset of tokenizer.json that BPE and WordPiece use.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "data/tokenizer/bpe.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/tokenizer.h"
#include "data/tokenizer/word_piece.h"

namespace baton {

// The parsed contents of a tokenizer.json.
struct TokenizerSpec {
  PreTokenizerSpec pre_tokenizer;
  std::variant<BpeModel, WordPiece> model;
};

// Throws std::invalid_argument with the name of an unsupported feature, and a UserError that names
// `source` for a malformed file. Ignores truncation, padding and the post-processor, which affect
// batches but not the ids of a text, and the decoder, which inverts the other steps.
TokenizerSpec ParseTokenizerJson(std::string_view text, std::string_view source,
                                 TokenizerDialect dialect);

// Returns the tokenizer.json `text` with the effective ids of its added tokens, and without the
// special tokens whose id is `vocab_size` or more, because the model has no embedding for them.
std::string ReassignAddedTokenIds(std::string_view text, std::string_view source,
                                  int64_t vocab_size);

// Returns a tokenizer.json with `model`, GPT-2's pattern and `special_tokens` as its added tokens.
std::string FormatTokenizerJson(const BpeModel& model,
                                const std::vector<AddedToken>& special_tokens);

}  // namespace baton
