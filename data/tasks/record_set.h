// A subset of the records of some files, in file order. It is a filter over cached shards, so no
// method needs memory in proportion to the record count, and only ForEachItem() needs such time
// once its result is cached.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include "data/shards/cached_array.h"
#include "data/shards/file_shards.h"
#include "data/tasks/record_encoder.h"

namespace baton {

// Cheap to copy.
class RecordSet {
 public:
  // All items of `shards`, or without `has_chats` only the pairs.
  RecordSet(DataCache cache, std::shared_ptr<const FileShards> shards, bool has_chats);

  const DataCache& cache() const { return cache_; }
  const std::shared_ptr<const FileShards>& shards() const { return shards_; }
  bool has_chats() const { return has_chats_; }
  // Identifies the subset in the keys of derived cache entries.
  const std::string& key() const { return key_; }

  // Omits rejected chats, as do CountItems() and SortDocumentHashes().
  void ForEachItem(const std::function<void(const RecordItem&)>& visit) const;
  int64_t CountItems() const;
  // Returns the distinct document hashes in ascending order.
  CachedArray<uint64_t> SortDocumentHashes() const;

  // Removes each record whose first occurrence is in a shard of another format, and returns how
  // many there were. Call it at most once.
  int64_t RemoveCopiesInOtherFormats(const std::vector<std::string>& shard_formats);
  // Removes and returns the records with the lowest prompt hashes, as ExtractHoldOut() does.
  RecordSet ExtractHoldOut(double fraction);

 private:
  void ForEachItemOrRejectedChat(const std::function<void(const RecordItem&)>& visit) const;

  DataCache cache_;
  std::shared_ptr<const FileShards> shards_;
  bool has_chats_;
  std::string key_;
  CachedArray<int64_t> removed_items_;  // Ascending.
  // The inclusive range of prompt hashes.
  uint64_t min_hash_ = 0;
  uint64_t max_hash_ = std::numeric_limits<uint64_t>::max();
};

}  // namespace baton
