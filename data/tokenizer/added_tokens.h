// Finds the added tokens of a tokenizer.json in a text.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace baton {

// An entry of "added_tokens" in tokenizer.json. It is matched as a whole and bypasses the model.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool is_normalized = false;  // Matched after normalization rather than before.
  bool is_special = false;     // A control token, such as EOS.
  bool strips_left = false;    // A match includes the whitespace before it ("lstrip").
};

// A trie, so that the time per byte of text does not depend on the number of tokens.
class AddedTokenMatcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
  };

  // With `replaces_spaces`, matches as if each space in the tokens and the text were a metaspace.
  explicit AddedTokenMatcher(bool replaces_spaces = false) : replaces_spaces_(replaces_spaces) {}

  // Ignores a token whose text is empty or already present.
  void Insert(const AddedToken& token);

  // Returns the leftmost-longest match in the valid UTF-8 text[begin, text.size()). Special tokens
  // match only if `parse_special_tokens`, but as in `tokenizers`, they always prevent the added
  // tokens that overlap them from matching.
  std::optional<Match> FindNext(std::string_view text, size_t begin,
                                bool parse_special_tokens) const;

  // An upper bound on the size of a match, without the whitespace that it strips.
  size_t max_match_bytes() const { return max_match_bytes_; }
  bool strips_whitespace() const { return strips_whitespace_; }

 private:
  uint8_t ReadByte(std::string_view text, size_t& offset) const;
  // Returns the longest token that starts at `offset` and advances `offset` past it, or null.
  const AddedToken* MatchLongest(std::string_view text, size_t& offset) const;

  bool replaces_spaces_;
  bool strips_whitespace_ = false;
  size_t max_match_bytes_ = 0;
  std::array<bool, 256> is_first_byte_{};
  std::unordered_map<size_t, size_t> children_;  // From 256 * node + byte to a node. 0 is the root.
  std::unordered_map<size_t, AddedToken> tokens_;  // By the node at which they end.
};

}  // namespace baton
