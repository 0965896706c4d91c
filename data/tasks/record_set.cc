#include "data/tasks/record_set.h"

#include <format>
#include <optional>

#include "data/shards/external_sorter.h"
#include "data/tasks/hold_out.h"

namespace baton {
namespace {

// Returns the distinct values that `add_values` adds to its sorter, in ascending order.
template <typename Value>
CachedArray<Value> SortDistinctValues(
    const DataCache& cache, const std::string& key,
    const std::function<void(ExternalSorter<Value>&)>& add_values) {
  return {cache, key, [&](const auto& append) {
            ExternalSorter<Value> sorter(cache);
            add_values(sorter);
            std::optional<Value> previous;
            while (const std::optional<Value> value = sorter.ReadNext()) {
              if (std::exchange(previous, value) != value) append(*value);
            }
            return std::string();
          }};
}

struct RecordOccurrence {
  auto operator<=>(const RecordOccurrence&) const = default;

  uint64_t record_hash;
  int64_t item_index;
};

}  // namespace

RecordSet::RecordSet(DataCache cache, std::shared_ptr<const FileShards> shards, bool has_chats)
    : cache_(std::move(cache)),
      shards_(std::move(shards)),
      has_chats_(has_chats),
      key_(std::format("{} chats={}", shards_->key(), has_chats)) {}

void RecordSet::ForEachItemOrRejectedChat(
    const std::function<void(const RecordItem&)>& visit) const {
  ArrayCursor<int64_t> removed(removed_items_);
  shards_->ForEachItem<RecordMetadata>([&](const RecordItem& item) {
    const uint64_t hash = item.metadata.hashes.prompt;
    if (!removed.is_finished() && item.index == removed.value()) {
      removed.Advance();
    } else if (hash >= min_hash_ && hash <= max_hash_ &&
               (has_chats_ || item.metadata.kind == RecordKind::kPair)) {
      visit(item);
    }
  });
}

void RecordSet::ForEachItem(const std::function<void(const RecordItem&)>& visit) const {
  ForEachItemOrRejectedChat([&](const RecordItem& item) {
    if (item.metadata.kind != RecordKind::kRejectedChat) visit(item);
  });
}

int64_t RecordSet::CountItems() const {
  return std::stoll(cache_.Memoize(key_ + " count", [&] {
    int64_t count = 0;
    ForEachItem([&](const RecordItem&) { ++count; });
    return std::to_string(count);
  }));
}

CachedArray<uint64_t> RecordSet::SortDocumentHashes() const {
  return SortDistinctValues<uint64_t>(cache_, key_ + " documents", [&](auto& sorter) {
    ForEachItem([&](const RecordItem& item) { sorter.Add(item.metadata.hashes.document); });
  });
}

int64_t RecordSet::RemoveCopiesInOtherFormats(const std::vector<std::string>& shard_formats) {
  const auto get_format = [&](const RecordOccurrence& occurrence) -> const std::string& {
    return shard_formats[shards_->FindShard(occurrence.item_index)];
  };
  key_ += std::format(" formats={}", shard_formats);
  removed_items_ = SortDistinctValues<int64_t>(cache_, key_, [&](auto& copies) {
    ExternalSorter<RecordOccurrence> occurrences(cache_);
    ForEachItem([&](const RecordItem& item) {
      occurrences.Add({item.metadata.hashes.record, item.index});
    });
    std::optional<RecordOccurrence> first;
    while (const std::optional<RecordOccurrence> occurrence = occurrences.ReadNext()) {
      if (!first || first->record_hash != occurrence->record_hash) first = occurrence;
      if (get_format(*occurrence) != get_format(*first)) copies.Add(occurrence->item_index);
    }
  });
  return removed_items_.size();
}

RecordSet RecordSet::ExtractHoldOut(double fraction) {
  const auto hashes = SortDistinctValues<uint64_t>(cache_, key_ + " prompts", [&](auto& sorter) {
    ForEachItemOrRejectedChat(
        [&](const RecordItem& item) { sorter.Add(item.metadata.hashes.prompt); });
  });
  RecordSet held_out = *this;
  min_hash_ = hashes[CountHeldOutHashes(hashes.size(), "records", fraction)];
  key_ += std::format(" from={}", min_hash_);
  held_out.max_hash_ = min_hash_ - 1;
  held_out.key_ += std::format(" below={}", min_hash_);
  return held_out;
}

}  // namespace baton
