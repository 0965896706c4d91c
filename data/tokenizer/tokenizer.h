// Byte-level BPE, SentencePiece BPE and WordPiece tokenizers, loaded from tokenizer.json. The ids
// equal those of Python's `tokenizers` with add_special_tokens=False.
//
// Some tokenizers, such as Llama 2's, insert a prefix space before a text. A text that is encoded
// in parts must get only one, so all parts but the first go through EncodeContinuation:
//
//   Encode("Go") -> [" Go"]    EncodeContinuation(" home") -> [" home"]
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// How a tokenizer.json is interpreted.
enum class TokenizerDialect {
  kTokenizers,  // As in Python's `tokenizers`.
  // For checkpoints of Baton 0.5.0 and earlier: added tokens keep their declared ids, Split
  // patterns use PCRE2's syntax, and the Unicode tables are the current ones.
  kLegacy,
};

// Cheap to copy, because copies share immutable tables. All methods are thread-safe.
class Tokenizer {
 public:
  using TokenSink = std::function<void(std::span<const int32_t>)>;

  // Parses the contents of a tokenizer.json. Throws a UserError that names `source` and the
  // feature if a feature is unsupported.
  explicit Tokenizer(std::string json, std::string_view source = "tokenizer.json",
                     TokenizerDialect dialect = TokenizerDialect::kTokenizers);

  // Returns a copy that encodes the text of a special token, such as "<|endoftext|>", as its id.
  Tokenizer WithSpecialTokenParsing() const;
  bool parses_special_tokens() const { return parses_special_tokens_; }
  bool IsSpecial(int32_t id) const;

  // Replaces invalid UTF-8 with U+FFFD and applies the normalizer, such as NFC. A SentencePiece
  // tokenizer also converts U+2581 to a space.
  std::string Normalize(std::string_view text) const;

  // Invalid UTF-8 is read as U+FFFD. Unless parses_special_tokens(), the text of a special token is
  // encoded as ordinary text, as with Python's split_special_tokens=True.
  std::vector<int32_t> Encode(std::string_view text) const;
  // Like Encode, but for text that follows other tokens, so without a prefix space at its start.
  std::vector<int32_t> EncodeContinuation(std::string_view text) const;
  // Encodes the concatenation of the blocks that `read` returns, up to the first empty one, and
  // passes the ids to `sink`. The ids equal Encode's or EncodeContinuation's, and only the last few
  // words are buffered.
  void EncodeStream(const std::function<std::string()>& read, const TokenSink& sink,
                    bool is_continuation = false) const;

  // Concatenates the tokens' bytes, including special tokens. Skips ids outside the vocabulary.
  std::string DecodeContinuation(std::span<const int32_t> ids) const;
  // Like DecodeContinuation, but removes a leading space if the tokenizer inserts a prefix space.
  std::string Decode(std::span<const int32_t> ids) const;
  // The text of a token: " the" for "Ġthe" or "▁the", and a line feed for "<0x0A>".
  std::string_view GetTokenBytes(int32_t id) const;

  // Returns the id of the token whose bytes equal `text`, such as " the" or "<|endoftext|>".
  std::optional<int32_t> FindToken(std::string_view text) const;
  // True if Decode inverts Encode. False for WordPiece, which loses the whitespace.
  bool is_decodable() const;

  // The highest token id plus one.
  int64_t vocab_size() const;
  const std::string& json() const;
  TokenizerDialect dialect() const { return dialect_; }

 private:
  struct Tables;

  std::vector<int32_t> EncodeText(std::string_view text, bool is_continuation) const;

  std::shared_ptr<const Tables> tables_;
  TokenizerDialect dialect_;
  bool parses_special_tokens_ = false;
};

// The special tokens of a tokenizer that BpeTrainer produces.
inline constexpr std::string_view kGenToken = "<|gen|>";
inline constexpr std::string_view kEosToken = "<|endoftext|>";

}  // namespace baton
