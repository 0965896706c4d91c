// The documents, or parts of documents, within which samples of the task `text` are taken.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/random.h"
#include "data/shards/cached_array.h"

namespace baton {

// A sequence of label_count + 1 tokens. Token i is at offset begin + i of the corpus, except for a
// final EOS, and for a BOS, which takes the position before the document's first token.
struct Passage {
  // Longest first.
  bool operator<(const Passage& other) const {
    return std::pair(other.label_count, begin) < std::pair(label_count, other.begin);
  }

  int64_t begin = 0;
  int64_t label_count = 0;
  int64_t has_eos = 0;
  int64_t preceding_label_count = 0;  // The sum over the earlier passages of a PassageList.
};

// The labels (offset, offset + label_count] of a passage, and the token before them.
struct PassageWindow {
  Passage passage;
  int64_t offset = 0;
  int64_t label_count = 0;
};

// Passages in order of decreasing length, in the cache. All methods are thread-safe.
class PassageList {
 public:
  using PassageSink = std::function<void(const Passage&)>;

  // `list_passages` runs only if `key` is not in the cache, and returns the summary(). Passages
  // without labels are dropped.
  PassageList(const DataCache& cache, const std::string& key,
              const std::function<std::string(const PassageSink&)>& list_passages);

  int64_t size() const { return passages_.size(); }
  const std::string& summary() const { return passages_.summary(); }
  Passage operator[](int64_t index) const { return passages_[index]; }
  // Returns the number of labels in the first `passage_count` passages.
  int64_t CountLabels(int64_t passage_count) const;
  // Returns the greatest length such that the passages of at least that length hold a tenth of the
  // labels.
  int64_t long_passage_length() const { return long_passage_length_; }
  // Returns the number of passages that have at least `label_count` labels, or
  // long_passage_length() if that is less.
  int64_t CountEligible(int64_t label_count) const;

  // Draws a window of `label_count` labels, or all of a shorter passage, from the first
  // `passage_count` passages. Each passage contributes in proportion to its labels.
  PassageWindow DrawWindow(int64_t passage_count, int64_t label_count, Rng& rng) const;

  // Both divide each passage into complete windows of `label_count` labels, and number them,
  // leaving out the first `skipped_count` of each passage.
  int64_t CountWindows(int64_t label_count, int64_t skipped_count) const;
  PassageWindow GetWindow(int64_t label_count, int64_t skipped_count, int64_t index) const;

 private:
  // Consecutive passages that have the same number of windows.
  struct WindowGroup {
    int64_t first_window = 0;
    int64_t first_passage = 0;
    int64_t windows_per_passage = 0;
  };

  int64_t CountAtLeast(int64_t label_count) const;
  // Ends with an empty group, whose first_window is the total.
  const std::vector<WindowGroup>& GetWindowGroups(int64_t label_count, int64_t skipped_count) const;

  CachedArray<Passage> passages_;
  int64_t long_passage_length_ = 0;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int64_t, int64_t>, std::vector<WindowGroup>> window_groups_;
};

}  // namespace baton
