// Predictions in the BABILong leaderboard's format: one CSV file per task and length, with a row
// number and the columns target, output and question.
#pragma once

#include <filesystem>

#include "trainer/eval/scores.h"

namespace baton {

// Writes TASK_LENGTH_SETTING.csv for each entry that has answers, the name that the leaderboard's
// collector expects. If any would overwrite a file with other content, all names get the first
// suffix of -2, -3, ... that avoids it.
void WritePredictions(const std::filesystem::path& output_directory, const std::string& setting,
                      const std::vector<ScoreEntry>& entries);

// `baton score`: scores the CSV files or directories in `paths`. If `task` is empty, it is inferred
// from each file's path, or else from the wording of each question. `group_fields` name columns.
std::vector<ScoreEntry> ScorePredictions(const std::vector<std::string>& paths,
                                         const std::string& task,
                                         const std::vector<std::string>& group_fields = {});

}  // namespace baton
