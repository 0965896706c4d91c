// `baton eval --text --by-segment`: the loss of each segment, with the memory and with a blank one.
#pragma once

#include <string>

#include "trainer/eval/evaluate.h"
#include "trainer/eval/score.h"

namespace baton {

// Token losses by segment index, summed over documents. Both have the same counts.
struct SegmentScores {
  PositionLosses with_memory;
  PositionLosses with_blank_memory;
  std::vector<double> byte_counts;  // Of the text that each segment index predicts.
  int64_t document_count = 0;
  std::string conditions;
};

// Collective. Scores each document of `request.text_path` as a sequence of its own. The result is
// valid only on rank 0.
SegmentScores ScoreTextBySegment(const TrainedModel& trained, const EvalRequest& request);

// Returns one line of JSON for each segment index.
std::string ToJsonLines(const SegmentScores& scores);
// Returns the bits per byte with the memory: of all segments, and of each group of GroupLosses().
// Then those of all segments with a blank memory, as the group memory=blank.
std::vector<Score> ListSegmentScores(const SegmentScores& scores);
// Formats one row for each group of GroupLosses(), and one for all segments.
std::string FormatTable(const SegmentScores& scores);

}  // namespace baton
