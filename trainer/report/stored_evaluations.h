// The results that `baton eval` has stored in a run's eval/ directory.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "trainer/eval/score.h"
#include "trainer/store/run_directory.h"

namespace baton {

// Objects in the format of `baton eval --json`.
using ScoreEntries = std::vector<nlohmann::ordered_json>;
// By DescribeConditions().
using EntriesByConditions = std::map<std::string, ScoreEntries>;

// Reads the evaluations of the weights with `weights_digest`, or, if that is empty, of the weights
// that were evaluated last. If a task and length were evaluated twice, returns the newer entry,
// unless the older has more samples and the data is not known to have changed.
EntriesByConditions ReadEvaluations(const RunDirectory& run, const std::string& weights_digest);

// Returns null if there is none.
const nlohmann::ordered_json* FindEntry(const ScoreEntries& entries, const std::string& task,
                                        const std::string& length);

// Concatenates ListScores() of each entry.
std::vector<Score> ListAllScores(const ScoreEntries& entries);

}  // namespace baton
