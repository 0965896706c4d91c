// The tables of --group-by.
#pragma once

#include <string>
#include <vector>

#include "trainer/eval/scores.h"

namespace baton {

// Formats ScoreEntry::groups, with one row per value. A task at one length gets a column per
// metric. At several lengths, it gets a table per metric with a column per length. Of very many
// values, only the most frequent have a row. Each table ends with a blank line.
std::string FormatGroupTables(const std::vector<ScoreEntry>& entries);

}  // namespace baton
