// The tables that show a study.
#pragma once

#include "trainer/sweep/study.h"
#include "trainer/ui/table.h"

namespace baton {

// Returns the ranking with each setting's costs, and then the scores of each evaluation. The rows
// of the ranking are sorted by rank.
std::vector<Table> MakeStudyTables(const Study& study);

// Returns a table of each task's exact match for every length at which those above have only a
// mean.
std::vector<Table> MakeTaskTables(const Study& study);

}  // namespace baton
