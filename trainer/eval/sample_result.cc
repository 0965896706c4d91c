#include "trainer/eval/sample_result.h"

#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/json/fields.h"
#include "base/strings.h"
#include "data/options.h"
#include "trainer/ui/json_line.h"

namespace baton {

template <>
constexpr auto kJsonFields<PositionLosses> = std::tuple(
    JsonField("sums", &PositionLosses::sums), JsonField("counts", &PositionLosses::counts));

template <>
constexpr auto kJsonFields<SampleDetails> =
    std::tuple(JsonField("hash", &SampleDetails::content_hash),
               JsonField("fields", &SampleDetails::fields_json),
               JsonField("tokens", &SampleDetails::token_count),
               JsonField("fact_offset", &SampleDetails::fact_offset),
               JsonField("fact_segment", &SampleDetails::fact_segment_index),
               JsonField("has_log_probability", &SampleDetails::has_log_probability),
               JsonField("log_probability", &SampleDetails::target_log_probability),
               JsonField("target_tokens", &SampleDetails::target_token_count));

template <>
constexpr auto kJsonFields<SampleResult> = std::tuple(
    JsonField("cell", &SampleResult::entry_index), JsonField("index", &SampleResult::sample_index),
    JsonField("task", &SampleResult::task), JsonField("finite", &SampleResult::is_finite),
    JsonField("answered", &SampleResult::has_answer),
    JsonField("question", &SampleResult::question), JsonField("target", &SampleResult::target),
    JsonField("output", &SampleResult::output),
    JsonField("exact_match", &SampleResult::is_exact_match),
    JsonField("babilong", &SampleResult::is_babilong_match),
    JsonField("is_unlabelled", &SampleResult::is_unlabelled),
    JsonField("no_class", &SampleResult::has_unknown_class),
    JsonField("symbols", &SampleResult::symbol_count),
    JsonField("symbols_right", &SampleResult::correct_symbol_count),
    JsonField("position", &SampleResult::fact_position), JsonField("losses", &SampleResult::losses),
    JsonField("bytes", &SampleResult::scored_bytes), JsonField("token_f1", &SampleResult::token_f1),
    JsonField("rouge_l", &SampleResult::rouge_l), JsonField("recall", &SampleResult::recall),
    JsonField("details", &SampleResult::details));

void PositionLosses::Add(int64_t position, double loss, double count) {
  sums.resize(std::max(std::ssize(sums), position + 1));
  counts.resize(sums.size());
  sums[position] += loss;
  counts[position] += count;
}

double PositionLosses::mean() const {
  return std::accumulate(sums.begin(), sums.end(), 0.0) / token_count();
}

double PositionLosses::token_count() const {
  return std::accumulate(counts.begin(), counts.end(), 0.0);
}

std::vector<LossGroup> GroupLosses(const PositionLosses& losses) {
  std::vector<LossGroup> groups;
  for (size_t begin = 0, end = 1; begin < losses.sums.size();
       begin = std::exchange(end, std::min(2 * end, losses.sums.size()))) {
    LossGroup group{end == begin + 1 ? std::to_string(end) : std::format("{}-{}", begin + 1, end)};
    for (size_t i = begin; i < end; ++i) {
      group.sum += losses.sums[i];
      group.token_count += losses.counts[i];
    }
    if (group.token_count > 0) groups.push_back(std::move(group));
  }
  return groups;
}

int GetDepthBucket(double fact_position) {
  return std::min(static_cast<int>(fact_position * kDepthBucketCount), kDepthBucketCount - 1);
}

std::string FormatDepthBucket(int bucket) {
  return std::format("{}-{}%", 100 * bucket / kDepthBucketCount,
                     100 * (bucket + 1) / kDepthBucketCount);
}

std::string ToJsonLines(std::span<const SampleResult> results) {
  std::string lines;
  for (const SampleResult& result : results) lines += FormatJsonLine(result);
  return lines;
}

std::vector<SampleResult> ParseSampleResults(std::string_view lines) {
  // NaN is serialized as null.
  const auto restore_nan = [](int /*depth*/, nlohmann::json::parse_event_t event,
                              nlohmann::json& value) {
    if (event == nlohmann::json::parse_event_t::value && value.is_null()) value = NAN;
    return true;
  };
  std::vector<SampleResult> results;
  for (const std::string_view line : SplitString(lines, '\n')) {
    try {
      if (!line.empty()) results.push_back(nlohmann::json::parse(line, restore_nan));
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
  return results;
}

std::pair<double, double> Accuracy::ComputeWilsonInterval(int64_t independent_count) const {
  const double count =
      independent_count > 0 ? std::min(total_count, independent_count) : total_count;
  return baton::ComputeWilsonInterval(count == total_count ? correct_count : value() * count,
                                      count);
}

std::pair<double, double> ComputeWilsonInterval(double successes, double count) {
  constexpr double kZ = 1.959963984540054;  // The 97.5% quantile of the standard normal.
  const double center = successes + kZ * kZ / 2;
  const double half_width = kZ * std::sqrt(successes / count * (count - successes) + kZ * kZ / 4);
  return {std::max((center - half_width) / (count + kZ * kZ), 0.0),
          std::min((center + half_width) / (count + kZ * kZ), 1.0)};
}

void MeanScore::Add(double score) {
  if (std::isnan(score)) return;
  sum += score;
  ++count;
}

std::pair<double, double> MeanScore::ComputeInterval(int64_t independent_count) const {
  const double effective_count = independent_count > 0 ? std::min(count, independent_count) : count;
  return ComputeWilsonInterval(value() * effective_count, effective_count);
}

void ScoreAccumulator::Add(const SampleResult& result) {
  const auto add_counts = [](Accuracy& accuracy, int64_t correct_count, int64_t total_count) {
    accuracy = {accuracy.correct_count + correct_count, accuracy.total_count + total_count};
  };
  ++sample_count;
  is_finite = is_finite && result.is_finite;
  for (int64_t position = 0; position < std::ssize(result.losses.sums); ++position) {
    losses.Add(position, result.losses.sums[position], result.losses.counts.at(position));
  }
  scored_bytes += result.scored_bytes;
  token_f1.Add(result.token_f1);
  rouge_l.Add(result.rouge_l);
  recall.Add(result.recall);
  if (!result.has_answer) return;
  add_counts(exact_match, result.is_exact_match, 1);
  add_counts(symbols, result.correct_symbol_count, result.symbol_count);
  if (result.task.empty() || IsStoryTask(result.task))
    add_counts(babilong, result.is_babilong_match, 1);
  if (result.is_unlabelled) ++unlabelled_count;
  if (result.fact_position < 0) return;
  const int bucket = GetDepthBucket(result.fact_position);
  recall_by_fact_position[bucket].Add(result.recall);
  add_counts(by_fact_position[bucket], result.is_exact_match, 1);
}

}  // namespace baton
