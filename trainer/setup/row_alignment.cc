#include "trainer/setup/row_alignment.h"

#include <algorithm>
#include <functional>
#include <ranges>

namespace baton {
namespace {

MemoryTokenCounts GetTokenCounts(const ModelSpec& spec) {
  return MakeMemories(spec.memory, spec.backbone, spec.segment_length).spec().token_counts;
}

// Returns the sizes of the consecutive ranges of positions that have one role in a full segment.
std::vector<int64_t> ListPositionRangeSizes(const ModelSpec& spec) {
  const Architecture& backbone = spec.backbone;
  const MemoryTokenCounts counts = GetTokenCounts(spec);
  if (backbone.segment_framing() == SegmentFraming::kPrefixTextSuffix)
    return {backbone.position_offset, counts.prefix, spec.segment_length, counts.suffix};
  // CLS | prefix | SEP, if any | text and SEP
  return {backbone.position_offset + 1, counts.prefix,
          CountExtraPositions(counts, backbone) - counts.prefix - 2, spec.segment_length + 1};
}

}  // namespace

RowRanges AlignPositions(const ModelSpec& stored_spec, const ModelSpec& spec) {
  RowRanges ranges;
  for (int64_t stored_begin = 0, begin = 0;
       const auto [stored_size, size] :
       std::views::zip(ListPositionRangeSizes(stored_spec), ListPositionRangeSizes(spec))) {
    ranges.push_back({stored_begin, begin, std::min(stored_size, size)});
    stored_begin += stored_size;
    begin += size;
  }
  return ranges;
}

RowRanges AlignClasses(const std::vector<std::string>& stored_classes,
                       const std::vector<std::string>& classes) {
  RowRanges ranges;
  for (const auto [index, name] : std::views::enumerate(classes)) {
    if (const auto match = std::ranges::find(stored_classes, name); match != stored_classes.end())
      ranges.push_back({match - stored_classes.begin(), index, 1});
  }
  return ranges;
}

int64_t CountRows(const RowRanges& ranges) {
  return std::ranges::fold_left(ranges | std::views::transform(&RowRange::count), int64_t{0},
                                std::plus());
}

bool HaveSameMemoryPositions(const ModelSpec& first, const ModelSpec& second) {
  const MemoryTokenCounts first_counts = GetTokenCounts(first);
  const MemoryTokenCounts second_counts = GetTokenCounts(second);
  return first_counts.prefix == second_counts.prefix && first_counts.suffix == second_counts.suffix;
}

}  // namespace baton
