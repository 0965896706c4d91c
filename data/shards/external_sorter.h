// Sorts more values than fit in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "data/shards/data_cache.h"
#include "data/shards/spill_file.h"

namespace baton {

// Sorts runs of `buffer_bytes` in memory, spills them to a temporary file in the cache, and merges
// them through buffers of the same total size. `Value` is trivially copyable and has operator<.
// The sort is not stable. Call Add() for all values, and then ReadNext() until it has no more.
template <typename Value>
class ExternalSorter {
 public:
  explicit ExternalSorter(DataCache cache, int64_t buffer_bytes = 8 << 20)
      : cache_(std::move(cache)), capacity_(std::max<int64_t>(buffer_bytes / sizeof(Value), 1)) {}

  int64_t size() const { return size_; }

  void Add(const Value& value) {
    if (std::ssize(buffer_) == capacity_) SpillBuffer();
    buffer_.push_back(value);
    ++size_;
  }

  // Returns the values in ascending order, and then std::nullopt.
  std::optional<Value> ReadNext() {
    if (!std::exchange(is_merging_, true)) StartMerge();
    if (heap_.empty()) return std::nullopt;
    const Head head = heap_.top();
    heap_.pop();
    PushNextValue(head.run_index);
    return head.value;
  }

 private:
  static constexpr int64_t kMinReadCount = 64;

  struct Run {
    int64_t begin = 0;  // The indices of the spilled values that have not been read.
    int64_t end = 0;
    std::vector<Value> buffer;
    size_t buffer_index = 0;
  };
  struct Head {
    bool operator<(const Head& other) const { return other.value < value; }

    Value value;
    size_t run_index;
  };

  void SpillBuffer() {
    if (!spill_file_) spill_file_.emplace(cache_);
    std::sort(buffer_.begin(), buffer_.end());
    spill_file_->Append(std::as_bytes(std::span(buffer_)));
    runs_.push_back({.begin = size_ - std::ssize(buffer_), .end = size_});
    buffer_.clear();
    cache_.ReportProgress();
  }

  void StartMerge() {
    if (spill_file_) {
      SpillBuffer();
      buffer_.shrink_to_fit();
    } else {
      std::sort(buffer_.begin(), buffer_.end());
      runs_.push_back({.buffer = std::move(buffer_)});
    }
    for (size_t run_index = 0; run_index < runs_.size(); ++run_index) PushNextValue(run_index);
  }

  void PushNextValue(size_t run_index) {
    Run& run = runs_[run_index];
    if (run.buffer_index == run.buffer.size()) {
      if (run.begin == run.end) return;
      const int64_t read_count = std::max(capacity_ / std::ssize(runs_), kMinReadCount);
      run.buffer.resize(std::min(run.end - run.begin, read_count));
      spill_file_->Read(run.begin * sizeof(Value), std::as_writable_bytes(std::span(run.buffer)));
      run.begin += std::ssize(run.buffer);
      run.buffer_index = 0;
      cache_.ReportProgress();
    }
    heap_.push({run.buffer[run.buffer_index++], run_index});
  }

  DataCache cache_;
  int64_t capacity_;
  int64_t size_ = 0;
  bool is_merging_ = false;
  std::vector<Value> buffer_;
  std::optional<SpillFile> spill_file_;
  std::vector<Run> runs_;
  std::priority_queue<Head> heap_;
};

}  // namespace baton
