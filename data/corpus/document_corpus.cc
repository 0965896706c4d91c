#include "data/corpus/document_corpus.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "base/error.h"
#include "base/strings.h"

namespace baton {
namespace {

// With fewer distinct documents, validation would depend on one or two of them.
constexpr int64_t kMinDocumentsForHoldOut = 20;
// The held-out documents may have this much more than their fraction of the tokens.
constexpr double kMaxHeldOutExcess = 0.25;
constexpr uint64_t kMaxHash = std::numeric_limits<uint64_t>::max();

struct EvalCounts {
  int64_t document_count = 0;
  int64_t repeated_count = 0;
  int64_t trained_count = 0;
  int64_t uncheckable_count = 0;
};

}  // namespace

DocumentCorpus::DocumentCorpus(const CorpusSource& source, Split split, const Tokenizer& tokenizer,
                               const SpecialTokens& special_tokens, double held_out_fraction)
    : listing_(source, split, &tokenizer),
      sorted_(listing_),
      has_bos_(special_tokens.bos.has_value()),
      has_eos_(special_tokens.eos >= 0),
      held_out_fraction_(split == Split::kTest ? 1 : held_out_fraction) {
  if (sorted_.totals.token_count == 0) {
    throw UserError("{}: {} has no text for the {} split", source.config_key(), source.path,
                    GetSplitName(split));
  }
  if (listing_.is_partial_document()) FindRangeOfPartialDocument(tokenizer);
  if (split == Split::kTrain) SelectHeldOutPart();
}

// The splits meet at a byte offset, as they do for the noise, which may be the same file.
void DocumentCorpus::FindRangeOfPartialDocument(const Tokenizer& tokenizer) {
  const DataCache& cache = listing_.source().cache;
  const TokenRange range = sorted_.documents[0].tokens;
  const int64_t total_bytes = listing_.files()[0].total_bytes;
  const int64_t offset = std::stoll(cache.Memoize("test token 1 " + listing_.key(), [&] {
    int64_t end = range.end;
    std::vector<int32_t> tokens;
    for (int64_t bytes = total_bytes - FindTestOffset(total_bytes); bytes > 0 && end > range.begin;
         --end) {
      if (tokens.empty()) {
        tokens.resize(std::min<int64_t>(end - range.begin, 1 << 16));
        listing_.shards()->Read(end - std::ssize(tokens), tokens);
        cache.ReportProgress();
      }
      bytes -= std::ssize(tokenizer.GetTokenBytes(tokens.back()));
      tokens.pop_back();
    }
    return std::to_string(end);
  }));
  partial_range_ = listing_.split() == Split::kTest ? TokenRange{offset, range.end}
                                                    : TokenRange{range.begin, offset};
}

void DocumentCorpus::SelectHeldOutPart() {
  const DocumentTotals& totals = sorted_.totals;
  const auto find_max_training_hash = [&]() -> uint64_t {
    if (totals.distinct_count < kMinDocumentsForHoldOut ||
        2 * totals.max_token_count > totals.token_count)
      return kMaxHash;
    int64_t remaining_count =
        std::clamp<int64_t>(std::llround((1 - held_out_fraction_) * totals.distinct_count), 1,
                            totals.distinct_count - 1);
    std::optional<uint64_t> hash;
    int64_t token_count = 0;
    for (ArrayCursor cursor(sorted_.documents);
         cursor.value().hash == hash || remaining_count-- > 0; cursor.Advance()) {
      hash = cursor.value().hash;
      token_count += cursor.value().token_count();
    }
    const double held_out_share = 1 - 1.0 * token_count / totals.token_count;
    return held_out_share > held_out_fraction_ + kMaxHeldOutExcess ? kMaxHash : *hash;
  };
  max_training_hash_ = std::stoull(listing_.source().cache.Memoize(
      std::format("hold out 1 {} {}", sorted_.key, held_out_fraction_),
      [&] { return std::to_string(find_max_training_hash()); }));
  holds_out_tails_ = max_training_hash_ == kMaxHash;
}

std::pair<Passage, Passage> DocumentCorpus::SplitDocument(const ListedDocument& document) const {
  const TokenRange range = partial_range_.value_or(document.tokens);
  const int64_t begin = range.begin - (has_bos_ && range.begin == document.tokens.begin ? 1 : 0);
  const int64_t has_eos = has_eos_ && range.end == document.tokens.end ? 1 : 0;
  const Passage complete{begin, range.end + has_eos - begin - 1, has_eos};
  if (listing_.split() == Split::kTest || document.hash > max_training_hash_) return {{}, complete};
  if (!holds_out_tails_) return {complete, {}};
  const int64_t tail_size = std::llround(held_out_fraction_ * (complete.label_count + 1));
  if (tail_size < 2) return {complete, {}};
  const int64_t head_size = complete.label_count + 1 - tail_size;
  return {{begin, head_size - 1}, {begin + head_size, tail_size - 1, has_eos}};
}

std::string DocumentCorpus::FormatKey() const {
  return std::format("{} {} {} {} {}", sorted_.key, GetSplitName(listing_.split()), has_bos_,
                     has_eos_, held_out_fraction_);
}

std::vector<std::string> DocumentCorpus::FormatNotes() const {
  std::vector<std::string> notes = listing_.FormatNotes(
      partial_range_ ? partial_range_->end - partial_range_->begin : sorted_.totals.token_count);
  if (listing_.split() == Split::kTest) return notes;
  notes.push_back(std::format(
      "{}: {}; validation uses {} {:.3g}% of {}", listing_.source().config_key(),
      FormatCount(sorted_.documents.size(), "document"), holds_out_tails_ ? "the last" : "a random",
      100 * held_out_fraction_, holds_out_tails_ ? "each" : "them"));
  return notes;
}

std::unique_ptr<PassageList> DocumentCorpus::ListTrainingPassages() const {
  return std::make_unique<PassageList>(listing_.source().cache, "training " + FormatKey(),
                                       [&](const PassageList::PassageSink& sink) {
                                         for (ArrayCursor cursor(sorted_.documents);
                                              !cursor.is_finished(); cursor.Advance())
                                           sink(SplitDocument(cursor.value()).first);
                                         return std::string();
                                       });
}

DocumentCorpus::EvalPassages DocumentCorpus::ListEvalPassages(TrainedFilter filter) const {
  const CorpusSource& source = listing_.source();
  const auto list_passages = [&](const PassageList::PassageSink& sink) {
    EvalCounts counts;
    Digest digest;
    std::optional<uint64_t> previous_hash;
    for (ArrayCursor cursor(sorted_.documents); !cursor.is_finished(); cursor.Advance()) {
      const uint64_t hash = cursor.value().hash;
      const Passage passage = SplitDocument(cursor.value()).second;
      if (passage.label_count <= 0) continue;
      ++counts.document_count;
      const TrainedStatus status = filter.Classify(hash);
      if (status == TrainedStatus::kTrained) {
        ++counts.trained_count;
      } else if (status == TrainedStatus::kUncheckable) {
        ++counts.uncheckable_count;
      } else if (std::exchange(previous_hash, hash) == hash) {
        ++counts.repeated_count;
      } else {
        sink(passage);
        digest.Update(ViewValueBytes(hash));
      }
    }
    return std::string(ViewValueBytes(counts)) + digest.FinalizeHex();
  };
  EvalPassages result{std::make_unique<PassageList>(
      source.cache, "evaluation 2 " + FormatKey() + filter.key(), list_passages)};
  std::string_view summary = result.passages->summary();
  const auto counts = ConsumeValue<EvalCounts>(summary);
  result.digest = summary;
  const char* kind = listing_.split() == Split::kTest ? "test" : "held-out";
  if (counts.document_count == 0) {
    throw UserError("{}: {} has only {}, too few for {} data", source.config_key(), source.path,
                    FormatCount(sorted_.totals.token_count, "token"), kind);
  }
  if (result.passages->size() == 0) {
    throw UserError("{}: every {} document of {} is also training data{}; add separate {} text",
                    source.config_key(), kind, source.path,
                    counts.uncheckable_count > 0 ? ", or may be" : "", kind);
  }
  if (counts.trained_count > 0) {
    result.notes.push_back(
        std::format("{}: {} of {} {} documents are also training data, and are left out",
                    source.config_key(), counts.trained_count, counts.document_count, kind));
  }
  if (counts.uncheckable_count > 0) {
    result.notes.push_back(
        FormatUncheckableNote(source.config_key(), counts.uncheckable_count, "test documents"));
  }
  if (counts.repeated_count > 0) {
    result.notes.push_back(std::format("{}: {} repeated {} documents count once",
                                       source.config_key(), counts.repeated_count, kind));
  }
  return result;
}

}  // namespace baton
