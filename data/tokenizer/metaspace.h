// SentencePiece's convention of writing a space as U+2581, the metaspace. Its tokenizers encode
// both characters alike, so Baton converts each metaspace in the vocabulary and the text to a
// space.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

inline constexpr std::string_view kMetaspace = "\u2581";

// Returns `text` with each metaspace replaced by a space.
inline std::string ReplaceMetaspaces(std::string_view text) {
  std::string result;
  for (size_t offset = text.find(kMetaspace); offset != std::string_view::npos;
       offset = text.find(kMetaspace)) {
    result.append(text, 0, offset) += ' ';
    text.remove_prefix(offset + kMetaspace.size());
  }
  result += text;
  return result;
}

// Returns the byte at `offset` and advances `offset` past it. A metaspace is read as one space.
inline uint8_t ReadByteOrMetaspace(std::string_view text, size_t& offset) {
  if (text[offset] != kMetaspace[0] || !text.substr(offset).starts_with(kMetaspace))
    return static_cast<uint8_t>(text[offset++]);
  offset += kMetaspace.size();
  return ' ';
}

// The pairs of adjacent bytes that must stay in one word. A SentencePiece tokenizer applies BPE to
// a complete document, but a merge can cross a position only if its left operand ends with the byte
// before it and its right operand starts with the byte after it. Splitting the document at all
// other positions therefore gives short words and the same ids.
class JoinedBytePairs {
 public:
  void Insert(uint8_t left, uint8_t right) { pairs_[left << 8 | right] = true; }
  bool Contains(uint8_t left, uint8_t right) const { return pairs_[left << 8 | right]; }

 private:
  std::bitset<1 << 16> pairs_;
};

}  // namespace baton
