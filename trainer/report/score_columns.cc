#include "trainer/report/score_columns.h"

#include <format>
#include <map>
#include <tuple>

#include "base/error.h"
#include "base/strings.h"
#include "data/options.h"

namespace baton {

double ToPlotUnit(Metric metric, double value) {
  return metric == Metric::kBitsPerByte ? value : 100 * value;
}

PlotColumn MakeScoreColumn(PlotRole role, Metric metric) {
  if (metric == Metric::kBitsPerByte) return {role, std::string(GetMetricLabel(metric))};
  return {role, std::format("{} (%)", GetMetricLabel(metric)), PlotScale::kPercent};
}

std::optional<SampleLength> TryParseSampleLength(const std::string& label) try {
  return ParseSampleLength(label);
} catch (const UserError&) {
  return std::nullopt;
}

std::vector<std::string> SortLengths(std::vector<std::string> labels) {
  std::ranges::sort(labels, {}, [](const std::string& label) {
    const std::optional<SampleLength> length = TryParseSampleLength(label);
    return std::tuple(!length, length, label);
  });
  labels.erase(std::ranges::unique(labels).begin(), labels.end());
  return labels;
}

const char* GetLengthUnit(const std::string& task) { return IsPairTask(task) ? "pairs" : "tokens"; }

std::string FormatMetricTitle(Metric metric) {
  std::string title(GetMetricLabel(metric));
  if (!IsUpper(title[0])) title[0] += 'A' - 'a';
  return title;
}

std::string FormatFigureTitle(Metric metric, std::string_view variable) {
  return std::format("{} by {}", FormatMetricTitle(metric), variable);
}

std::string FormatLengthTitle(const std::vector<Score>& scores, std::string_view unit) {
  const auto segment_score_count = std::ranges::count_if(scores, [](const Score& score) {
    return TryParseSampleLength(score.length).value_or(SampleLength()).is_in_segments;
  });
  if (segment_score_count == std::ssize(scores)) return "length (segments)";
  return std::format("length ({}{})", unit, segment_score_count > 0 ? " or segments" : "");
}

bool IsLengthScore(const Score& score) {
  return score.group_field.empty() && TryParseSampleLength(score.length);
}

bool IsDepthScore(const Score& score) {
  return !score.group_field.empty() && !IsGroupScore(score) && score.length != "0k" &&
         score.metric != Metric::kBitsPerByte;
}

bool IsGroupScore(const Score& score) {
  // A record may have a field of that name too, whose values are not ranges such as "0-20%".
  if (score.group_field == kDepthField) return !score.group_value.ends_with('%');
  return !score.group_field.empty();
}

std::vector<PlotColumn> MakeDepthColumns(const std::vector<Score>& scores) {
  std::vector<std::string> depths = ListDistinct(scores, &Score::group_value);
  std::ranges::sort(depths);
  return {{PlotRole::kX, FormatLengthTitle(scores, "tokens"), PlotScale::kCategory,
           SortLengths(ListDistinct(scores, &Score::length))},
          {PlotRole::kY, "depth of the fact", PlotScale::kCategory, depths},
          MakeScoreColumn(PlotRole::kHeat, scores.front().metric)};
}

std::vector<Score> KeepLargestGroups(std::vector<Score> scores) {
  std::map<std::string, int64_t> sample_counts;
  for (const Score& score : scores) sample_counts[score.group_value] += score.sample_count;
  if (sample_counts.size() <= kMaxPlottedGroupCount) return scores;
  std::vector<std::pair<std::string, int64_t>> groups(sample_counts.begin(), sample_counts.end());
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) { return group.second; });
  for (size_t index = kMaxPlottedGroupCount; index < groups.size(); ++index)
    sample_counts.erase(groups[index].first);
  std::erase_if(scores,
                [&](const Score& score) { return !sample_counts.contains(score.group_value); });
  return scores;
}

std::string DescribeOmittedGroups(const std::vector<Score>& scores) {
  if (KeepLargestGroups(scores).size() == scores.size()) return "";
  return std::format("The {} groups with the most samples are shown.", kMaxPlottedGroupCount);
}

}  // namespace baton
