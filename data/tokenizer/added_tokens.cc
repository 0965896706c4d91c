#include "data/tokenizer/added_tokens.h"

#include <algorithm>

#include "data/formats/unicode.h"
#include "data/tokenizer/metaspace.h"

namespace baton {

uint8_t AddedTokenMatcher::ReadByte(std::string_view text, size_t& offset) const {
  return replaces_spaces_ ? ReadByteOrMetaspace(text, offset)
                          : static_cast<uint8_t>(text[offset++]);
}

void AddedTokenMatcher::Insert(const AddedToken& token) {
  if (token.text.empty()) return;
  size_t node = 0;
  for (size_t offset = 0; offset < token.text.size();) {
    const uint8_t byte = ReadByte(token.text, offset);
    if (node == 0) is_first_byte_[byte] = true;
    node = children_.try_emplace(256 * node + byte, children_.size() + 1).first->second;
  }
  tokens_.try_emplace(node, token);
  if (replaces_spaces_) is_first_byte_[static_cast<uint8_t>(kMetaspace[0])] = true;
  max_match_bytes_ =
      std::max(max_match_bytes_, token.text.size() * (replaces_spaces_ ? kMetaspace.size() : 1));
  strips_whitespace_ = strips_whitespace_ || token.strips_left;
}

const AddedToken* AddedTokenMatcher::MatchLongest(std::string_view text, size_t& offset) const {
  const AddedToken* longest = nullptr;
  for (size_t node = 0, end = offset; end < text.size();) {
    const auto child = children_.find(256 * node + ReadByte(text, end));
    if (child == children_.end()) break;
    node = child->second;
    if (const auto token = tokens_.find(node); token != tokens_.end()) {
      longest = &token->second;
      offset = end;
    }
  }
  return longest;
}

std::optional<AddedTokenMatcher::Match> AddedTokenMatcher::FindNext(
    std::string_view text, size_t begin, bool parse_special_tokens) const {
  if (tokens_.empty()) return std::nullopt;
  for (size_t offset = begin; offset < text.size(); ++offset) {
    if (!is_first_byte_[static_cast<uint8_t>(text[offset])]) continue;
    size_t end = offset;
    const AddedToken* token = MatchLongest(text, end);
    if (token == nullptr) continue;
    if (token->is_special && !parse_special_tokens) {
      offset = end - 1;
      continue;
    }
    while (token->strips_left) {
      const std::string_view preceding = text.substr(begin, offset - begin);
      const size_t whitespace_bytes = GetFinalWhitespaceLength(preceding);
      // A metaspace is not whitespace.
      if (whitespace_bytes == 0 || (replaces_spaces_ && preceding.back() == ' ')) break;
      offset -= whitespace_bytes;
    }
    return Match{offset, end, token->id};
  }
  return std::nullopt;
}

}  // namespace baton
