// Trains a byte-level BPE tokenizer.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>

#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {

class BpeTrainer {
 public:
  // Adds the words of `text` to the word frequencies.
  void AddText(std::string_view text);
  // Makes each word of `text` a single token, before any other merge is learned. Repeating a text
  // has no effect.
  void AddRequiredWords(std::string_view text);
  // Learns no merges from the words of AddText that have a digit or two adjacent capitals, so that
  // random numbers and names are encoded by character, and not with rarely trained tokens.
  void DisableSymbolMerges() { merges_symbols_ = false; }

  // Returns a tokenizer of at most `vocab_size` tokens: the 256 bytes, merges while any pair
  // remains, then EOS and GEN. The result does not depend on the order in which text was added.
  Tokenizer Train(int64_t vocab_size) const;

 private:
  PreTokenizer pre_tokenizer_{{.patterns = {std::string(kGpt2Pattern)}}};
  std::map<std::string, int64_t> word_counts_;
  std::set<std::string> required_words_;
  std::unordered_set<std::string> required_texts_;
  bool merges_symbols_ = true;
};

}  // namespace baton
