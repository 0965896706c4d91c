// Figures of one model's scores in one evaluation.
#pragma once

#include <vector>

#include "trainer/report/page.h"
#include "trainer/report/stored_evaluations.h"

namespace baton {

// Each appends no figure if there is nothing to show.

// One per metric, with a line for each task. `segment_length` converts lengths in segments.
void AddLengthFigures(const std::vector<Score>& scores, int64_t segment_length,
                      std::vector<ReportBlock>& blocks);
// One heat map of length by depth per metric, with a panel for each task.
void AddDepthHeatMaps(const std::vector<Score>& scores, std::vector<ReportBlock>& blocks);
// The exact match against the depth, with a panel for each task and a line for each length.
void AddDepthLines(const std::vector<Score>& scores, std::vector<ReportBlock>& blocks);
// One per metric and field.
void AddGroupFigures(const std::vector<Score>& scores, std::vector<ReportBlock>& blocks);
// The loss of the task `text` by position in the segment.
void AddPositionFigure(const ScoreEntries& entries, std::vector<ReportBlock>& blocks);

}  // namespace baton
