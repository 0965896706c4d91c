// A memory-mapped array that is derived from shards, such as their items in order of length.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/shards/cache_file.h"

namespace baton {

// `Value` is trivially copyable and has no padding. Cheap to copy. All methods are thread-safe.
template <typename Value>
class CachedArray {
 public:
  using Appender = std::function<void(const Value&)>;

  // An empty array.
  CachedArray() = default;
  // Opens the array for `key` (see DataCache::Memoize). If it is missing, one process calls
  // `build`, which passes each value to `append` and returns a short summary(), such as counts.
  CachedArray(const DataCache& cache, std::string_view key,
              const std::function<std::string(const Appender& append)>& build)
      : cache_(cache),
        file_(CacheFile::OpenOrBuild(
            cache, cache.GetEntryPath("array", key), [&](CacheFileWriter& writer) {
              return build([&](const Value& value) { writer.Append(ViewValueBytes(value)); });
            })) {}

  const DataCache& cache() const { return cache_; }
  int64_t size() const { return file_.payload_bytes() / int64_t{sizeof(Value)}; }
  const std::string& summary() const { return file_.summary(); }

  Value operator[](int64_t index) const {
    Value value;
    Read(index, {&value, 1});
    return value;
  }
  void Read(int64_t first_index, std::span<Value> out) const {
    file_.Read(first_index * int64_t{sizeof(Value)}, std::as_writable_bytes(out));
  }

  // Returns the number of leading values for which `predicate` is true, by binary search.
  int64_t FindPartitionPoint(const std::function<bool(const Value&)>& predicate) const {
    const auto indices = std::views::iota(int64_t{0}, size());
    return std::ranges::partition_point(indices,
                                        [&](int64_t index) { return predicate((*this)[index]); }) -
           indices.begin();
  }

 private:
  DataCache cache_;
  CacheFile file_;
};

// Reads a CachedArray from start to end, in batches.
template <typename Value>
class ArrayCursor {
 public:
  explicit ArrayCursor(CachedArray<Value> array) : array_(std::move(array)) { ReadBatch(); }

  bool is_finished() const { return index_ == array_.size(); }
  // Both require !is_finished(). Advance() reports activity to the cache, so it may throw.
  const Value& value() const { return batch_[index_ % kBatchSize]; }
  void Advance() {
    if (++index_ % kBatchSize == 0) ReadBatch();
  }

 private:
  static constexpr int64_t kBatchSize = 4096;

  void ReadBatch() {
    if (is_finished()) return;
    array_.cache().ReportProgress();
    batch_.resize(std::min(kBatchSize, array_.size() - index_));
    array_.Read(index_, batch_);
  }

  CachedArray<Value> array_;
  int64_t index_ = 0;
  std::vector<Value> batch_;
};

}  // namespace baton
