// How scores and lengths appear in plots and tables.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/length.h"
#include "trainer/eval/score.h"
#include "trainer/report/plot.h"

namespace baton {

// Returns `value` in the unit of MakeScoreColumn(): percent, or bits per byte.
double ToPlotUnit(Metric metric, double value);
// The header is the metric with its unit, such as "exact match (%)".
PlotColumn MakeScoreColumn(PlotRole role, Metric metric);

// Returns nullopt for a label that is not a length, such as "?" for a file whose path names none.
std::optional<SampleLength> TryParseSampleLength(const std::string& label);
// Returns the distinct `labels` from the shortest to the longest, and then those that are not
// lengths.
std::vector<std::string> SortLengths(std::vector<std::string> labels);
// Returns "pairs" or "tokens".
const char* GetLengthUnit(const std::string& task);

// Returns the metric's label as a heading, such as "Exact match".
std::string FormatMetricTitle(Metric metric);
// Returns the title of an axis whose ticks are the lengths of `scores`, such as "length (tokens)".
std::string FormatLengthTitle(const std::vector<Score>& scores, std::string_view unit);

// Returns a title like "Exact match by length".
std::string FormatFigureTitle(Metric metric, std::string_view variable);

// Returns true if `score` covers all samples of a length that has a position on an axis.
bool IsLengthScore(const Score& score);
// Returns true if `score` belongs in a heat map of length by depth. Without a context, at the
// length 0k, a fact has no depth.
bool IsDepthScore(const Score& score);
// Returns true if `score` covers one value of a field of the user's records.
bool IsGroupScore(const Score& score);

// Returns the columns of a heat map of `scores`: the length, the depth and the score.
std::vector<PlotColumn> MakeDepthColumns(const std::vector<Score>& scores);

inline constexpr const char* kDepthCaption =
    "The depth is the share of the context before the deciding fact. An empty tile has no samples.";

// Returns the distinct values of `member` in `scores`, in order of first appearance.
template <typename Value>
std::vector<Value> ListDistinct(const std::vector<Score>& scores, Value Score::* member) {
  std::vector<Value> values;
  for (const Score& score : scores) {
    if (!std::ranges::contains(values, score.*member)) values.push_back(score.*member);
  }
  return values;
}

// Returns the scores for which `predicate` is true.
std::vector<Score> FilterScores(std::vector<Score> scores, const auto& predicate) {
  std::erase_if(scores, std::not_fn(predicate));
  return scores;
}

// Returns the scores with `value` in `member`.
template <typename Value>
std::vector<Score> FilterScores(std::vector<Score> scores, Value Score::* member,
                                const Value& value) {
  std::erase_if(scores, [&](const Score& score) { return score.*member != value; });
  return scores;
}

// Returns the scores of the groups that a plot has room for: those with the most samples.
std::vector<Score> KeepLargestGroups(std::vector<Score> scores);
inline constexpr size_t kMaxPlottedGroupCount = 30;
// Returns a sentence for a caption if KeepLargestGroups() omits any of `scores`, or else "".
std::string DescribeOmittedGroups(const std::vector<Score>& scores);

}  // namespace baton
