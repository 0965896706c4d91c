// Figures of a study's scores. Each function takes a comparison whose scores all have one
// evaluation and the metric `metric`, and appends no figure if there is nothing to show.
#pragma once

#include <vector>

#include "trainer/report/comparison.h"
#include "trainer/report/page.h"

namespace baton {

// In study_score_figures.cc: the scores of single tasks and lengths.

// The score against the length, first of the mean over the tasks and then of each task.
void AddStudyLengthFigures(const Comparison& comparison, Metric metric,
                           std::vector<ReportBlock>& blocks);
// For each task, heat maps of length by depth, with a panel for each setting.
void AddStudyDepthFigures(const Comparison& comparison, Metric metric,
                          std::vector<ReportBlock>& blocks);
// For each task and field, the score of each of the field's values.
void AddStudyGroupFigures(const Comparison& comparison, Metric metric,
                          std::vector<ReportBlock>& blocks);

// In study_summary_figures.cc: each setting's kRankingColumn, its mean over tasks and lengths.

// The best settings, in order.
void AddRankingFigure(const Comparison& comparison, Metric metric,
                      std::vector<ReportBlock>& blocks);
// Against each numeric axis, or against every axis of a random search.
void AddAxisFigures(const Comparison& comparison, Metric metric, std::vector<ReportBlock>& blocks);
// Against the state size, the tokens trained and the training time.
void AddCostFigures(const Comparison& comparison, Metric metric, std::vector<ReportBlock>& blocks);

}  // namespace baton
