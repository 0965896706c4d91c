#include "trainer/sweep/ranking.h"

#include <algorithm>
#include <ranges>

namespace baton {

void ChooseRankedColumns(const std::vector<StudyTrial>& trials, Study& study) {
  if (study.evaluations.empty()) return;
  std::map<std::string, std::vector<double>> values;
  int64_t scored_count = 0;
  for (const StudyTrial& trial : trials) {
    const auto is_ranked = [&](const Score& score) {
      return score.evaluation == study.evaluations.front().name && score.group_field.empty();
    };
    scored_count += std::ranges::any_of(trial.result.scores, is_ranked);
    for (const Score& score : trial.result.scores | std::views::filter(is_ranked))
      values[GetColumnName(score)].push_back(score.value);
  }
  for (const Metric metric : {Metric::kExactMatch, Metric::kRecall, Metric::kTokenF1,
                              Metric::kBitsPerByte, Metric::kSymbols, Metric::kRougeL}) {
    std::vector<std::string> columns;
    bool has_positive_value = false;
    for (const auto& [name, score] : study.columns) {
      if (!score || score->metric != metric ||
          std::ssize(values[name]) < std::max<int64_t>(scored_count, 1))
        continue;
      columns.push_back(name);
      has_positive_value = has_positive_value || std::ranges::max(values[name]) > 0;
    }
    if (has_positive_value || study.ranked_columns.empty()) {
      study.ranked_columns = columns;
      study.ranking_metric = metric;
    }
    if (has_positive_value) return;
  }
}

void AddRanks(Study& study) {
  // With the sign changed for bits per byte, higher is better. Without an interval, a setting can
  // have any rank.
  struct RankedSetting {
    StudySetting* setting;
    double mean, low, high;
  };
  const double sign = study.ranking_metric == Metric::kBitsPerByte ? -1 : 1;
  std::vector<RankedSetting> ranked;
  for (StudySetting& setting : study.settings) {
    const auto found = setting.statistics.find(kRankingColumn);
    if (found == setting.statistics.end()) continue;
    const Statistics& score = found->second;
    const auto [low, high] = std::minmax({sign * score.low, sign * score.high});
    ranked.push_back({&setting, sign * score.mean, std::isnan(low) ? -INFINITY : low,
                      std::isnan(high) ? INFINITY : high});
  }
  // Equal means can differ by the order of their sums.
  constexpr double kTolerance = 1e-12;
  for (const auto& [setting, mean, low, high] : ranked) {
    setting->rank = setting->best_rank = setting->worst_rank = 1;
    for (const RankedSetting& other : ranked) {
      setting->rank += other.mean > mean + kTolerance;
      setting->best_rank += other.low > high;
      setting->worst_rank += other.setting != setting && other.high >= low;
    }
  }
}

}  // namespace baton
