// One split of a corpus as a circular token sequence with sentence boundaries. The text comes from
// files, which are tokenized once into a cache, or from the built-in prose.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/corpus/corpus_source.h"
#include "data/sample.h"
#include "data/split.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {

class ShardSet;

class Corpus : public TokenSource {
 public:
  // Test documents that are also training data are left out.
  Corpus(const CorpusSource& source, const Tokenizer& tokenizer, Split split);

  int64_t size() const override { return size_; }
  void Read(int64_t begin, std::span<int32_t> out) const override;

  int64_t sentence_count() const { return sentence_count_; }
  // Writes the token offsets of consecutive sentences from `first_sentence` to `out`, and returns
  // how many it wrote: at least one, but possibly fewer than out.size(). Indices and offsets keep
  // growing past the end: sentence sentence_count() starts at size().
  int64_t ReadSentenceStarts(int64_t first_sentence, std::span<int64_t> out) const;

  // A digest of the text. It does not depend on the files' location.
  const std::string& digest() const { return digest_; }
  // Messages about the corpus for the log, one line each.
  const std::vector<std::string>& notes() const { return notes_; }
  // The hashes of the documents. Meaningful for the training split only.
  const DocumentSet& documents() const { return documents_; }

 private:
  void GenerateBuiltinProse(const CorpusSource& source, const Tokenizer& tokenizer, Split split);
  void OpenFiles(const CorpusSource& source, const Tokenizer& tokenizer, Split split);

  int64_t size_ = 0;
  int64_t sentence_count_ = 0;
  std::shared_ptr<const ShardSet> shards_;  // Null for the built-in prose, which needs no cache.
  int64_t first_token_ = 0;                 // In shards_.
  std::vector<int32_t> builtin_tokens_;
  std::vector<int64_t> builtin_sentence_starts_;
  std::string digest_;
  std::vector<std::string> notes_;
  DocumentSet documents_;
};

// An unbounded view of a corpus from the start of `first_sentence`. Queries read only a logarithmic
// number of sentence offsets.
class CorpusWindow {
 public:
  CorpusWindow(const Corpus& corpus, int64_t first_sentence);

  // The window's token offset in the corpus.
  int64_t begin() const { return cached_starts_[0]; }
  // Returns the token offset of the window's sentence `index`, relative to begin().
  int64_t GetSentenceOffset(int64_t index) const;
  // Returns the number of sentences that start before `token_offset`, relative to begin().
  int64_t CountSentencesBefore(int64_t token_offset) const;

 private:
  const Corpus& corpus_;
  int64_t first_sentence_;
  std::array<int64_t, 32> cached_starts_;  // Short windows need only this one read.
  int64_t cached_count_;
};

}  // namespace baton
