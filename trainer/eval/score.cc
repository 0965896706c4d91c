#include "trainer/eval/score.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <utility>

#include "trainer/eval/scores.h"

namespace baton {
namespace {

struct MetricNames {
  const char* json_key;
  std::string_view suffix, label;
};

// In the order of Metric.
constexpr std::array kMetricNames = {MetricNames{"exact_match", "", "exact match"},
                                     MetricNames{"symbol_accuracy", "symbols", "correct symbols"},
                                     MetricNames{"bits_per_byte", "bits", "bits per byte"},
                                     MetricNames{"token_f1", "f1", "token F1"},
                                     MetricNames{"rouge_l", "rouge-l", "ROUGE-L"},
                                     MetricNames{"recall", "recall", "recall"}};

// Appends a copy of `score` for each metric that has a finite value in `totals`, which has at most
// `max_distinct_count` distinct samples.
void AppendScores(const nlohmann::ordered_json& totals, int64_t max_distinct_count, Score score,
                  std::vector<Score>& scores) {
  const int64_t sample_count = totals.value("samples", int64_t{0});
  const int64_t distinct_count =
      std::min(totals.value("distinct_samples", sample_count), max_distinct_count);
  for (size_t index = 0; index < kMetricNames.size(); ++index) {
    const auto value = totals.find(kMetricNames[index].json_key);
    if (value == totals.end() || !value->is_number() || !std::isfinite(value->get<double>()))
      continue;
    score.metric = static_cast<Metric>(index);
    // With one symbol per answer, the symbol accuracy is the exact match.
    if (score.metric == Metric::kSymbols && totals.value("symbols", sample_count) <= sample_count &&
        *value == totals.value("exact_match", nlohmann::ordered_json()))
      continue;
    score.value = *value;
    score.sample_count = distinct_count;
    if (score.metric == Metric::kExactMatch)
      score.sample_count =
          std::min(distinct_count, totals.value("exact_match_samples", sample_count));
    scores.push_back(score);
  }
}

}  // namespace

std::string_view GetMetricSuffix(Metric metric) {
  return kMetricNames[std::to_underlying(metric)].suffix;
}

std::string_view GetMetricLabel(Metric metric) {
  return kMetricNames[std::to_underlying(metric)].label;
}

std::string GetColumnName(const Score& score) {
  std::string name = score.evaluation.empty() ? score.task : score.evaluation + ": " + score.task;
  if (score.metric != Metric::kExactMatch)
    name += std::format(" {}", GetMetricSuffix(score.metric));
  if (!score.length.empty()) name += "@" + score.length;
  if (!score.group_field.empty())
    name += std::format(" ({}={})", score.group_field, score.group_value);
  return name;
}

std::vector<Score> ListScores(const nlohmann::ordered_json& entry) {
  Score score{.task = FormatTaskLabel(entry.value("task", "text"), entry.value("setting", "")),
              .length = entry.value("length", "")};
  const int64_t distinct_count =
      entry.value("distinct_samples", entry.value("samples", int64_t{0}));
  std::vector<Score> scores;
  AppendScores(entry, distinct_count, score, scores);
  const auto groups = entry.value("groups", nlohmann::ordered_json::object());
  score.group_field = kDepthField;
  if (entry.contains("by_fact_position") && !groups.contains(kDepthField)) {
    for (int index = 0; const auto& bucket : entry["by_fact_position"]) {
      score.group_value = FormatDepthBucket(index++);
      AppendScores(bucket, distinct_count, score, scores);
    }
  }
  for (const auto& [field, field_groups] : groups.items()) {
    score.group_field = field;
    for (const auto& group : field_groups) {
      score.group_value = group.value("label", "");
      AppendScores(group, distinct_count, score, scores);
    }
  }
  return scores;
}

}  // namespace baton
