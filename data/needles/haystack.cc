#include "data/needles/haystack.h"

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

namespace baton {
namespace {

class RepeatHaystack : public Haystack {
 public:
  explicit RepeatHaystack(const Tokenizer& tokenizer)
      : line_(tokenizer.EncodeContinuation(kRepeatedLine)) {}

  int64_t size() const override { return std::ssize(line_); }
  void Read(int64_t begin, std::span<int32_t> out) const override {
    std::copy_n(line_.begin() + begin, out.size(), out.begin());
  }
  TokenRange FindUnit(int64_t offset) const override {
    const int64_t begin = offset - offset % size();
    return {begin, begin + size()};
  }

 private:
  std::vector<int32_t> line_;
};

class CorpusHaystack : public Haystack {
 public:
  explicit CorpusHaystack(std::shared_ptr<const Corpus> corpus)
      : corpus_(std::move(corpus)), window_(*corpus_, 0) {}

  int64_t size() const override { return corpus_->size(); }
  void Read(int64_t begin, std::span<int32_t> out) const override { corpus_->Read(begin, out); }
  TokenRange FindUnit(int64_t offset) const override {
    const int64_t next_sentence = window_.CountSentencesBefore(offset + 1);
    return {window_.GetSentenceOffset(next_sentence - 1), window_.GetSentenceOffset(next_sentence)};
  }

 private:
  std::shared_ptr<const Corpus> corpus_;
  CorpusWindow window_;
};

// Stores the token offset of every stride_-th line, and encodes lines again when they are read.
class NeedleHaystack : public Haystack {
 public:
  NeedleHaystack(NeedleList needles, int64_t first_index, int64_t token_count, Tokenizer tokenizer)
      : needles_(std::move(needles)),
        tokenizer_(std::move(tokenizer)),
        first_index_(first_index),
        stride_(1 + token_count / (kMinNeedleTokens * kMaxStoredOffsets)) {
    for (int64_t line_index = 0, max_line_length = 1; size_ < token_count + max_line_length;
         ++line_index) {
      if (line_index % stride_ == 0) line_offsets_.push_back(size_);
      const int64_t line_length = std::ssize(EncodeLine(line_index));
      max_line_length = std::max(max_line_length, line_length);
      size_ += line_length;
    }
  }

  int64_t size() const override { return size_; }
  void Read(int64_t begin, std::span<int32_t> out) const override {
    Line line = FindLine(begin);
    line.tokens.erase(line.tokens.begin(), line.tokens.begin() + (begin - line.offset));
    while (line.tokens.size() < out.size()) {
      std::ranges::copy(line.tokens, out.begin());
      out = out.subspan(line.tokens.size());
      line.tokens = EncodeLine(++line.index);
    }
    std::copy_n(line.tokens.begin(), out.size(), out.begin());
  }
  TokenRange FindUnit(int64_t offset) const override {
    const Line line = FindLine(offset);
    return {line.offset, line.offset + std::ssize(line.tokens)};
  }

 private:
  static constexpr int64_t kMaxStoredOffsets = 16'384;
  struct Line {
    int64_t index;
    int64_t offset;
    std::vector<int32_t> tokens;
  };

  std::vector<int32_t> EncodeLine(int64_t line_index) const {
    return tokenizer_.EncodeContinuation(needles_.FormatNeedle(first_index_ + line_index) + '\n');
  }

  Line FindLine(int64_t offset) const {
    const auto stored_offset = std::prev(std::ranges::upper_bound(line_offsets_, offset));
    const int64_t index = (stored_offset - line_offsets_.begin()) * stride_;
    Line line{index, *stored_offset, EncodeLine(index)};
    while (line.offset + std::ssize(line.tokens) <= offset) {
      line.offset += std::ssize(line.tokens);
      line.tokens = EncodeLine(++line.index);
    }
    return line;
  }

  NeedleList needles_;
  Tokenizer tokenizer_;
  int64_t first_index_;
  int64_t stride_;
  int64_t size_ = 0;
  std::vector<int64_t> line_offsets_;
};

}  // namespace

std::shared_ptr<const Haystack> MakeRepeatHaystack(const Tokenizer& tokenizer) {
  return std::make_shared<RepeatHaystack>(tokenizer);
}

std::shared_ptr<const Haystack> MakeCorpusHaystack(std::shared_ptr<const Corpus> corpus) {
  return std::make_shared<CorpusHaystack>(std::move(corpus));
}

std::shared_ptr<const Haystack> MakeNeedleHaystack(NeedleList needles, int64_t first_index,
                                                   int64_t token_count, Tokenizer tokenizer) {
  return std::make_shared<NeedleHaystack>(std::move(needles), first_index, token_count,
                                          std::move(tokenizer));
}

}  // namespace baton
