#include "data/tasks/record_index.h"

#include <algorithm>
#include <format>
#include <optional>
#include <sstream>
#include <tuple>

#include "base/error.h"
#include "data/shards/external_sorter.h"

namespace baton {
namespace {

// Ordered so that equal prompts, and among them equal records, are adjacent.
struct ItemByDocument : RecordItem {
  auto GetSortKey() const {
    return std::tie(metadata.hashes.document, metadata.hashes.record, index);
  }
  bool operator<(const ItemByDocument& other) const { return GetSortKey() < other.GetSortKey(); }
};

// Visits the first occurrence of each record whose prompt is not in `excluded`. Returns the numbers
// of repeated, trained and uncheckable records as text.
std::string ForEachUnseenItem(const RecordSet& records, const TrainedPrompts& excluded,
                              const std::function<void(const RecordItem&)>& visit) {
  ExternalSorter<ItemByDocument> items(records.cache());
  records.ForEachItem([&](const RecordItem& item) { items.Add({item}); });
  const std::function<TrainedStatus(uint64_t)> classify = excluded.MakeAscendingLookup();
  int64_t repeated_count = 0, trained_count = 0, uncheckable_count = 0;
  std::optional<uint64_t> previous_hash;
  while (const std::optional<ItemByDocument> item = items.ReadNext()) {
    const RecordHashes& hashes = item->metadata.hashes;
    if (std::exchange(previous_hash, hashes.record) == hashes.record) {
      ++repeated_count;
      continue;
    }
    const TrainedStatus status = classify(hashes.document);
    if (status == TrainedStatus::kTrained) ++trained_count;
    if (status == TrainedStatus::kUncheckable) ++uncheckable_count;
    if (status == TrainedStatus::kUnseen ||
        (status == TrainedStatus::kUncheckable && !excluded.omits_uncheckable()))
      visit(*item);
  }
  return std::format("{} {} {}", repeated_count, trained_count, uncheckable_count);
}

}  // namespace

TrainedPrompts::TrainedPrompts(const std::vector<RecordSet>& training_sets,
                               const DocumentSet* earlier_documents, bool omits_uncheckable)
    : max_checkable_hash_(
          GetMaxCheckableHash(earlier_documents != nullptr ? *earlier_documents : DocumentSet())),
      omits_uncheckable_(omits_uncheckable) {
  for (const RecordSet& records : training_sets) {
    const CachedArray<uint64_t>& hashes = sorted_hashes_.emplace_back(records.SortDocumentHashes());
    std::vector<uint64_t> lowest_hashes(std::min<int64_t>(hashes.size(), DocumentSet::kMaxSize));
    hashes.Read(0, lowest_hashes);
    documents_.Insert(lowest_hashes);
    key_ += records.key() + '\n';
  }
  // A checkpoint adds its run's own documents to the earlier ones. Without them in the key, the
  // resumed run finds the cache entries of its first start.
  std::vector<uint64_t> other_hashes;
  if (earlier_documents != nullptr) {
    std::ranges::set_difference(earlier_documents->hashes(), documents_.hashes(),
                                std::back_inserter(other_hashes));
  }
  other_documents_.Insert(other_hashes);
  key_ += Digest().Update(ViewBytes<uint64_t>(other_hashes)).FinalizeHex();
  if (!other_hashes.empty()) key_ += std::format(" {} {}", max_checkable_hash_, omits_uncheckable);
}

std::function<TrainedStatus(uint64_t)> TrainedPrompts::MakeAscendingLookup() const {
  std::vector<ArrayCursor<uint64_t>> cursors(sorted_hashes_.begin(), sorted_hashes_.end());
  return [this, cursors = std::move(cursors), has_earlier_overlap = false](uint64_t hash) mutable {
    for (ArrayCursor<uint64_t>& cursor : cursors) {
      while (!cursor.is_finished() && cursor.value() < hash) cursor.Advance();
      if (!cursor.is_finished() && cursor.value() == hash) return TrainedStatus::kTrained;
    }
    if (other_documents_.Contains(hash)) {
      has_earlier_overlap = true;
      return TrainedStatus::kTrained;
    }
    return has_earlier_overlap && hash > max_checkable_hash_ ? TrainedStatus::kUncheckable
                                                             : TrainedStatus::kUnseen;
  };
}

RecordIndex::RecordIndex(const RecordSet& records, const TrainedPrompts* excluded) {
  const auto build = [&](const CachedArray<Entry>::Appender& append) {
    ExternalSorter<Entry> entries(records.cache());
    const auto add_entry = [&](const RecordItem& item) {
      if (item.metadata.prompt_size == 0) {
        throw UserError("data.records: the text for '{}' has no token",
                        records.shards()->ReadData(item.index));
      }
      entries.Add({CountRequiredTokens(item), item.index});
    };
    std::string omitted_counts = "0 0 0";
    if (excluded != nullptr) {
      omitted_counts = ForEachUnseenItem(records, *excluded, add_entry);
    } else {
      records.ForEachItem(add_entry);
    }
    while (const std::optional<Entry> entry = entries.ReadNext()) append(*entry);
    return omitted_counts;
  };
  entries_ = {records.cache(),
              records.key() + " by length\n" + (excluded != nullptr ? excluded->key() : ""), build};
  std::istringstream(entries_.summary()) >> repeated_count_ >> trained_count_ >> uncheckable_count_;
}

int64_t RecordIndex::CountFitting(int64_t token_budget) const {
  return entries_.FindPartitionPoint(
      [&](const Entry& entry) { return entry.required_tokens <= token_budget; });
}

}  // namespace baton
