#include "trainer/step/segment_bucketing.h"

#include <gtest/gtest.h>

#include <set>
#include <utility>

#include "base/random.h"

namespace baton {
namespace {

TEST(PadToBucket, PadsTheDocumentedExample) {
  const Segment padded = PadToBucket({.chunks = {{3, 1}, {3, 2}},
                                      .tokens = {1, 2, 3, 4, 5, 6},
                                      .labels = {7, 8, 9},
                                      .writes_memory = false},
                                     /*segment_length=*/4, /*pads_scored_rows=*/true);
  EXPECT_EQ(padded.tokens, (std::vector<int32_t>{1, 2, 3, 4, 5, 6, 0, 0}));
  EXPECT_EQ(padded.labels, (std::vector<int32_t>{kNoLabel, 7, 8, 9}));
  EXPECT_EQ(padded.new_sample_count, 1);
  std::vector<std::pair<int64_t, int64_t>> counts;
  counts.reserve(padded.chunks.size());
  for (const Segment::Chunk& chunk : padded.chunks)
    counts.emplace_back(chunk.token_count, chunk.scored_count);
  EXPECT_EQ(counts, (decltype(counts){{3, 2}, {3, 2}, {2, 0}}));
}

TEST(PadToBucket, ScoresEveryRowIfLabelsHaveGaps) {
  constexpr int32_t kNone = kNoLabel;
  Segment segment{.chunks = {{3, 2}, {3, 0}},
                  .tokens = {1, 2, 3, 4, 5, 6},
                  .labels = {3, kNone},
                  .has_label_gaps = true};
  EXPECT_EQ(PadToBucket(segment, /*segment_length=*/3, /*pads_scored_rows=*/true).labels,
            (std::vector{kNone, 3, kNone, kNone, kNone, kNone}));
  segment.chunks[0].scored_count = 0;
  segment.labels.clear();
  EXPECT_EQ(PadToBucket(segment, /*segment_length=*/3, /*pads_scored_rows=*/true).labels,
            std::vector(6, kNone));
}

TEST(PadToBucket, GivesFewShapesWithLittlePadding) {
  constexpr int64_t kSegmentLength = 512;
  Rng rng(1);
  std::set<std::pair<size_t, int64_t>> shapes;
  for (int trial = 0; trial < 500; ++trial) {
    Segment segment{.writes_memory = false};
    for (int i = 0; i < 8; ++i) {
      const Segment::Chunk chunk{rng.NextInt(3, kSegmentLength), rng.NextInt(1, 3)};
      segment.chunks.push_back(chunk);
      segment.tokens.resize(segment.tokens.size() + chunk.token_count);
      segment.labels.resize(segment.labels.size() + chunk.scored_count);
    }
    const Segment padded = PadToBucket(segment, kSegmentLength, /*pads_scored_rows=*/true);
    EXPECT_LE(padded.tokens.size(), 1.25 * segment.tokens.size());
    int64_t scored_count = 0;
    for (const Segment::Chunk& chunk : padded.chunks) {
      EXPECT_LE(chunk.scored_count, chunk.token_count);
      EXPECT_LE(chunk.token_count, kSegmentLength);
      scored_count += chunk.scored_count;
    }
    shapes.emplace(padded.tokens.size(), scored_count);
  }
  EXPECT_LE(shapes.size(), 24);
}

}  // namespace
}  // namespace baton
