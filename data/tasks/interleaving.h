// The deterministic order in which validation and evaluation take samples from several data sets.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/logging.h"

namespace baton {

class Task;

// Interleaves finite sequences by weight: sample k of source i has the time (k + 1/2) / share_i,
// and samples are ordered by time. Every prefix then has each source's share to within a sample.
class Interleaving {
 public:
  struct Position {
    const Task* task;
    int64_t index;
  };

  // Ignores a source without samples.
  void AddSource(const Task& task, double weight, int64_t sample_count) {
    if (sample_count == 0) return;
    sources_.push_back({&task, weight, sample_count});
    total_weight_ += weight;
  }

  // Returns the number of samples before the first repeated one.
  int64_t CountUntilFirstRepeat() const {
    double time = kMaxTime;
    for (const Source& source : sources_) time = std::min(time, GetTime(source, source.size));
    return CountSamplesBefore(time);
  }
  // Returns the number of samples that include every sample of every source.
  int64_t CountUntilAllUsed() const {
    double time = 0;
    for (const Source& source : sources_) time = std::max(time, GetTime(source, source.size));
    return CountSamplesBefore(std::min(time, kMaxTime));
  }

  Position Locate(int64_t index) const {
    CHECK(!sources_.empty()) << "no data set has a sample " << index;
    // At most `index` samples precede this time, and the remaining few are taken one by one.
    const auto time = static_cast<double>(std::max<int64_t>(index - std::ssize(sources_), 0));
    std::vector<std::pair<const Source*, int64_t>> cursors;
    cursors.reserve(sources_.size());
    for (const Source& source : sources_) cursors.emplace_back(&source, CountBefore(source, time));
    for (int64_t count = CountSamplesBefore(time);; ++count) {
      auto& [source, next_index] = *std::ranges::min_element(
          cursors, {}, [&](const auto& cursor) { return GetTime(*cursor.first, cursor.second); });
      if (count == index) return {source->task, next_index % source->size};
      ++next_index;
    }
  }

 private:
  static constexpr double kMaxTime = 1e15;

  struct Source {
    const Task* task;
    double weight;
    int64_t size;
  };

  double GetTime(const Source& source, int64_t index) const {
    return (static_cast<double>(index) + 0.5) * total_weight_ / source.weight;
  }
  // The tolerance keeps a sample whose time is `time` from being counted after rounding.
  int64_t CountBefore(const Source& source, double time) const {
    return std::llround(std::ceil(time * source.weight / total_weight_ * (1 - 1e-14) - 0.5));
  }
  int64_t CountSamplesBefore(double time) const {
    int64_t count = 0;
    for (const Source& source : sources_) count += CountBefore(source, time);
    return count;
  }

  std::vector<Source> sources_;
  double total_weight_ = 0;
};

}  // namespace baton
