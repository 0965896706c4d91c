// Byte-pair encoding: merges the bytes or characters of one pre-tokenized word into tokens.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/tokenizer/flat_table.h"

namespace baton {

// The vocabulary as (raw bytes, id), and the merges as raw bytes in order of priority.
struct BpeModel {
  static constexpr int32_t kNoToken = -1;

  std::vector<std::pair<std::string, int32_t>> tokens;
  std::vector<std::pair<std::string, std::string>> merges;
  bool ignore_merges = false;  // Encodes a word that is in the vocabulary without applying merges.
  // Empty for byte-level BPE, whose initial symbols are bytes. Otherwise they are characters, and
  // one that is not in the vocabulary becomes these ids of its bytes: 256 entries, which may be
  // kNoToken.
  std::vector<int32_t> fallback_ids;
};

// Packs two values into a key that sorts by `left` and then by `right`.
constexpr uint64_t PackPair(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

class Bpe {
 public:
  // Throws std::invalid_argument if an operand or the result of a merge is not in the vocabulary.
  explicit Bpe(const BpeModel& model);

  // Appends the ids of `word` to `ids` in O(n log n). As in `tokenizers`, a byte without a token is
  // dropped. A model with fallback_ids requires valid UTF-8. Thread-safe.
  void Encode(std::string_view word, std::vector<int32_t>& ids) const;
  std::optional<int32_t> FindToken(std::string_view bytes) const;

 private:
  struct Token {
    bool is_empty() const { return id == BpeModel::kNoToken; }

    uint64_t key = 0;  // Identifies a short token, and is the hash of a longer one.
    int32_t id = BpeModel::kNoToken;
    // Twice the token's index in token_bytes_, plus 1 once encoding its bytes has given this token
    // alone. Most words then need one lookup, so no other word cache is necessary. Accessed through
    // std::atomic_ref.
    mutable uint32_t index_and_flag = 0;
  };
  struct Merge {
    bool is_empty() const { return id == BpeModel::kNoToken; }

    uint64_t pair = 0;
    int32_t rank = 0;
    int32_t id = BpeModel::kNoToken;
  };

  // Both return an empty slot if there is no such entry.
  template <typename Self>
  auto& FindTokenSlot(this Self& self, std::string_view bytes);
  template <typename Self>
  auto& FindMergeSlot(this Self& self, uint64_t pair);
  // Calls visit(id) for each initial symbol of `word`.
  template <typename Visitor>
  void ForEachSymbol(std::string_view word, Visitor visit) const;
  void MergeSymbols(std::string_view word, std::vector<int32_t>& ids) const;

  std::vector<std::string> token_bytes_;
  FlatTable<Token> tokens_;
  FlatTable<Merge> merges_;
  std::array<int32_t, 256> byte_ids_{};
  bool has_character_symbols_;
};

}  // namespace baton
