#include "data/corpus/corpus.h"

#include <algorithm>
#include <format>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "data/corpus/builtin_prose.h"
#include "data/corpus/corpus_digest.h"

namespace baton {

Corpus::Corpus(const CorpusSource& source, const Tokenizer& tokenizer, Split split) {
  if (source.path == kBuiltin) {
    GenerateBuiltinProse(source, tokenizer, split);
  } else {
    OpenFiles(source, tokenizer, split);
  }
  if (sentence_count_ == 0) {
    throw UserError("{}: {} has no text for the {} split", source.config_key(), source.path,
                    GetSplitName(split));
  }
}

void Corpus::GenerateBuiltinProse(const CorpusSource& source, const Tokenizer& tokenizer,
                                  Split split) {
  Digest digest;
  GenerateProse(split, [&](std::string_view sentence) {
    const std::vector<int32_t> tokens = tokenizer.EncodeContinuation(sentence);
    if (tokens.empty()) return;
    builtin_sentence_starts_.push_back(std::ssize(builtin_tokens_));
    builtin_tokens_.append_range(tokens);
    digest.Update(sentence);
  });
  size_ = std::ssize(builtin_tokens_);
  sentence_count_ = std::ssize(builtin_sentence_starts_);
  digest_ = Digest().Update(digest.FinalizeHex()).FinalizeHex();
  notes_ = {std::format("{}: {} {} tokens from the built-in prose", source.config_key(), size_,
                        GetSplitName(split))};
}

void Corpus::OpenFiles(const CorpusSource& source, const Tokenizer& tokenizer, Split split) {
  const CorpusListing listing(source, split);
  const ExcludedDocuments excluded(listing);
  const auto shards = std::make_shared<FileShards>(EncodeSentences(listing, excluded, tokenizer));
  const CorpusDigest digest = ComputeCorpusDigest(listing, excluded, *shards, tokenizer);
  shards_ = shards;
  first_token_ = digest.skips_first_separator ? std::ssize(source.separator) : 0;
  size_ = shards->size() - first_token_;
  sentence_count_ = shards->item_count();
  digest_ = digest.digest;
  notes_ = listing.FormatNotes(size_);
  notes_.append_range(excluded.notes);
  if (split == Split::kTrain) documents_ = SortedDocuments(listing).CollectHashes();
}

void Corpus::Read(int64_t begin, std::span<int32_t> out) const {
  if (shards_) return shards_->Read(first_token_ + begin, out);
  std::copy_n(builtin_tokens_.begin() + begin, out.size(), out.begin());
}

int64_t Corpus::ReadSentenceStarts(int64_t first_sentence, std::span<int64_t> out) const {
  const int64_t wrap_count = first_sentence / sentence_count_;
  first_sentence %= sentence_count_;
  if (shards_) {
    out = out.first(shards_->ReadTokenOffsets(first_sentence, out));
  } else {
    out = out.first(std::min(std::ssize(out), sentence_count_ - first_sentence));
    std::copy_n(builtin_sentence_starts_.begin() + first_sentence, out.size(), out.begin());
  }
  for (int64_t& start : out)
    start = wrap_count * size_ + std::max<int64_t>(start - first_token_, 0);
  return std::ssize(out);
}

CorpusWindow::CorpusWindow(const Corpus& corpus, int64_t first_sentence)
    : corpus_(corpus),
      first_sentence_(first_sentence),
      cached_count_(corpus.ReadSentenceStarts(first_sentence_, cached_starts_)) {}

int64_t CorpusWindow::GetSentenceOffset(int64_t index) const {
  if (index < cached_count_) return cached_starts_[index] - begin();
  int64_t start = 0;
  corpus_.ReadSentenceStarts(first_sentence_ + index, {&start, 1});
  return start - begin();
}

int64_t CorpusWindow::CountSentencesBefore(int64_t token_offset) const {
  // Exponential search, then binary search. Sentence `low` starts before token_offset, and sentence
  // `high` does not.
  int64_t low = -1;
  int64_t high = 0;
  while (GetSentenceOffset(high) < token_offset) low = std::exchange(high, 2 * high + 1);
  while (high - low > 1) {
    const int64_t middle = (low + high) / 2;
    if (GetSentenceOffset(middle) < token_offset) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return high;
}

}  // namespace baton
