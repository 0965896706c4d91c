// Tables of one model's scores in one evaluation, with a column for each length.
#pragma once

#include <vector>

#include "trainer/report/stored_evaluations.h"
#include "trainer/ui/table.h"

namespace baton {

// Shows a fraction as a shaded percentage.
Table::Cell MakeScoreCell(Metric metric, double value);

// Has each task's exact match with its interval, or else its perplexity. `with_published` adds the
// published results whose tasks are all present.
Table MakeAccuracyTable(const ScoreEntries& entries, bool with_published);

// Has a row for each task, metric and group in `scores`.
Table MakeScoreTable(const std::string& title, const std::vector<Score>& scores);

}  // namespace baton
