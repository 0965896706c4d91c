#include "data/corpus/passages.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "data/shards/external_sorter.h"

namespace baton {

PassageList::PassageList(const DataCache& cache, const std::string& key,
                         const std::function<std::string(const PassageSink&)>& list_passages)
    : passages_(cache, "passages 1 " + key, [&](const auto& append) {
        ExternalSorter<Passage> sorter(cache);
        std::string summary = list_passages([&](const Passage& passage) {
          if (passage.label_count > 0) sorter.Add(passage);
        });
        for (int64_t total = 0; std::optional<Passage> passage = sorter.ReadNext();) {
          passage->preceding_label_count = std::exchange(total, total + passage->label_count);
          append(*passage);
        }
        return summary;
      }) {
  if (size() == 0) return;
  const int64_t tenth = CeilDivide(CountLabels(size()), 10);
  const int64_t count = passages_.FindPartitionPoint(
      [&](const Passage& passage) { return passage.preceding_label_count < tenth; });
  long_passage_length_ = passages_[count - 1].label_count;
}

int64_t PassageList::CountLabels(int64_t passage_count) const {
  if (passage_count == 0) return 0;
  const Passage last = passages_[passage_count - 1];
  return last.preceding_label_count + last.label_count;
}

int64_t PassageList::CountAtLeast(int64_t label_count) const {
  return passages_.FindPartitionPoint(
      [&](const Passage& passage) { return passage.label_count >= label_count; });
}

int64_t PassageList::CountEligible(int64_t label_count) const {
  return CountAtLeast(std::min(label_count, long_passage_length_));
}

PassageWindow PassageList::DrawWindow(int64_t passage_count, int64_t label_count, Rng& rng) const {
  // A passage that is drawn contributes min(its length, label_count) labels, so its weight is
  // max(its length, label_count).
  const int64_t long_count = std::min(CountAtLeast(label_count), passage_count);
  const int64_t long_weight = CountLabels(long_count);
  const int64_t position = rng.NextIndex(long_weight + (passage_count - long_count) * label_count);
  if (position >= long_weight) {
    const Passage passage = passages_[long_count + (position - long_weight) / label_count];
    return {passage, 0, passage.label_count};
  }
  const Passage passage = passages_[passages_.FindPartitionPoint([&](const Passage& candidate) {
    return candidate.preceding_label_count <= position;
  }) - 1];
  // Centering the window on the drawn label, unlike drawing its start, also gives the first and the
  // last labels of a passage their share.
  const int64_t offset = position - passage.preceding_label_count - label_count / 2;
  return {passage, std::clamp<int64_t>(offset, 0, passage.label_count - label_count), label_count};
}

const std::vector<PassageList::WindowGroup>& PassageList::GetWindowGroups(
    int64_t label_count, int64_t skipped_count) const {
  const std::scoped_lock lock(mutex_);
  std::vector<WindowGroup>& groups = window_groups_[{label_count, skipped_count}];
  if (!groups.empty()) return groups;
  std::vector<WindowGroup> computed = {{}};
  while (computed.back().first_passage < size()) {
    WindowGroup& group = computed.back();
    const int64_t window_count = passages_[group.first_passage].label_count / label_count;
    if (window_count <= skipped_count) break;
    group.windows_per_passage = window_count - skipped_count;
    const int64_t end = CountAtLeast(window_count * label_count);
    computed.push_back(
        {group.first_window + (end - group.first_passage) * group.windows_per_passage, end});
  }
  return groups = std::move(computed);
}

int64_t PassageList::CountWindows(int64_t label_count, int64_t skipped_count) const {
  return GetWindowGroups(label_count, skipped_count).back().first_window;
}

PassageWindow PassageList::GetWindow(int64_t label_count, int64_t skipped_count,
                                     int64_t index) const {
  const std::vector<WindowGroup>& groups = GetWindowGroups(label_count, skipped_count);
  const WindowGroup& group =
      *std::prev(std::ranges::upper_bound(groups, index, {}, &WindowGroup::first_window));
  index -= group.first_window;
  return {passages_[group.first_passage + index / group.windows_per_passage],
          (skipped_count + index % group.windows_per_passage) * label_count, label_count};
}

}  // namespace baton
