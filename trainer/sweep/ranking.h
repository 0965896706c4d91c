// Ranks the settings of a study. docs/reference/sweeps.md describes the rules.
#pragma once

#include "trainer/sweep/study.h"

namespace baton {

// Sets `ranked_columns` and `ranking_metric`: the first evaluation's scores that all its trials
// have, so that no setting gains from an easier task, in the first metric that is not always 0.
void ChooseRankedColumns(const std::vector<StudyTrial>& trials, Study& study);

// Sets the ranks of each setting from its statistics of kRankingColumn.
void AddRanks(Study& study);

}  // namespace baton
