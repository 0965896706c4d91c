// One number of an evaluation, as sweeps and reports store and compare it.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// All metrics but kBitsPerByte are fractions of 1, of which higher is better.
enum class Metric { kExactMatch, kSymbols, kBitsPerByte, kTokenF1, kRougeL, kRecall };

// Returns the metric's word in a column name, such as "bits". It is empty for kExactMatch.
std::string_view GetMetricSuffix(Metric metric);
// Returns the metric's name in a caption or on an axis, such as "bits per byte".
std::string_view GetMetricLabel(Metric metric);

// Score::group_field for the fifths of the context that hold the deciding fact.
inline constexpr std::string_view kDepthField = "depth";

struct Score {
  std::string evaluation;  // The name of a sweep's evaluation. Empty if it has none.
  std::string task;
  std::string length;  // Such as "4k" or "16seg". Empty for a whole text.
  Metric metric = Metric::kExactMatch;
  // If not empty, the score covers only the samples whose field `group_field` is `group_value`.
  std::string group_field, group_value;
  double value = 0;
  int64_t sample_count = 0;  // The independent samples behind `value`; 0 if unknown.
};

// Returns "[EVALUATION: ]TASK[ METRIC][@LENGTH][ (FIELD=VALUE)]", such as "blank: qa1@4k" or
// "text bits@4k". It identifies a score within a trial.
std::string GetColumnName(const Score& score);

// Returns the finite scores of `entry`, an object that `baton eval --json` prints: those over all
// its samples, and then those by depth and by group.
std::vector<Score> ListScores(const nlohmann::ordered_json& entry);

}  // namespace baton
