// A token sequence stored as a list of chunks, so that a sample of millions of tokens of noise
// needs memory only for its facts and question:
//
//   chunks:  | source range | owned fact | source range | owned question and labels |
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace baton {

// The token indices [begin, end) of a sample.
struct TokenRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const TokenRange&) const = default;
};

// Token storage that samples refer to instead of copying. Read must be thread-safe.
class TokenSource {
 public:
  virtual ~TokenSource() = default;
  virtual int64_t size() const = 0;
  // Fills `out` with the tokens from offset `begin`. Requires begin + out.size() <= size().
  virtual void Read(int64_t begin, std::span<int32_t> out) const = 0;
};

// The model's input is tokens [0, size() - 1), and the tokens in label_ranges() are the labels of
// the loss: an answer, all of a text, or each assistant turn of a chat. A question's prompt has no
// labels, and all of it is input. A sample shares ownership of its TokenSource.
class Sample {
 public:
  Sample() = default;
  Sample(std::vector<int32_t> tokens, int64_t label_count);
  // Creates an empty sample to which ranges of `source` can be appended.
  explicit Sample(std::shared_ptr<const TokenSource> source);

  // Returns a copy in which `prefix` replaces the first `count` tokens. The copy has no labels and
  // no fact ranges.
  Sample ReplacePrefix(int64_t count, std::span<const int32_t> prefix) const;

  void Append(std::span<const int32_t> tokens);
  void Append(int32_t token) { Append({&token, 1}); }
  // Appends a reference to `count` source tokens from offset `begin`, wrapping around at the end of
  // the source.
  void AppendSourceRange(int64_t begin, int64_t count);
  // Makes the last `label_count` tokens the only labels. The first token cannot be a label.
  void set_label_count(int64_t label_count);
  // Marks the tokens in `range` as labels too. It must follow all earlier labels, and the first
  // token. Tokens after the last range are computed without effect on the loss, so omit them.
  void AddLabelRange(TokenRange range);
  // Appends `labels` and marks them as labels, in addition to earlier ones.
  void AppendLabels(std::span<const int32_t> labels) {
    Append(labels);
    AddLabelRange({size() - std::ssize(labels), size()});
  }
  // Ascending and not empty, with at least one token between two ranges.
  const std::vector<TokenRange>& label_ranges() const { return label_ranges_; }
  // Appends a story's statement and records its position in fact_ranges().
  void AppendFact(std::span<const int32_t> tokens) {
    fact_ranges_.emplace_back(size(), size() + std::ssize(tokens));
    Append(tokens);
  }
  // The token range [begin, end) of each fact.
  const std::vector<TokenRange>& fact_ranges() const { return fact_ranges_; }

  int64_t size() const { return chunks_.empty() ? 0 : chunks_.back().end; }
  int64_t label_count() const { return label_count_; }  // Over all ranges.
  // Fills `out` with the tokens from offset `begin`. Requires begin + out.size() <= size().
  // Thread-safe.
  void Read(int64_t begin, std::span<int32_t> out) const;
  std::vector<int32_t> ReadAllTokens() const;
  // The number of tokens stored in this object rather than in its TokenSource.
  int64_t owned_token_count() const { return std::ssize(owned_tokens_); }

 private:
  struct Chunk {
    int64_t end;             // Offset in the sample, exclusive.
    int64_t storage_offset;  // Offset in owned_tokens_ if is_owned, and otherwise in source_.
    bool is_owned;
  };

  std::vector<Chunk> chunks_;
  std::vector<int32_t> owned_tokens_;
  std::vector<TokenRange> fact_ranges_, label_ranges_;
  std::shared_ptr<const TokenSource> source_;
  int64_t label_count_ = 0;
};

}  // namespace baton
