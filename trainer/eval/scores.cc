#include "trainer/eval/scores.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <utility>

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// Adds the loss metrics to `json`. A position without tokens has the loss NaN.
void AddLossFields(Json& json, double loss, double token_count, int64_t scored_bytes,
                   const PositionLosses& by_position) {
  json.update({{"loss", loss},
               {"perplexity", std::exp(loss)},
               {"bits_per_byte", ComputeBitsPerByte(loss, token_count, scored_bytes)}});
  for (size_t i = 0; i < by_position.sums.size(); ++i)
    json["loss_by_position"].push_back(by_position.sums[i] / by_position.counts[i]);
}

// Adds what an entry and a group share beyond their sample count and exact match, except the loss.
void AddAnswerFields(Json& json, const ScoreAccumulator& totals, int64_t distinct_count) {
  if (distinct_count > 0 && distinct_count < totals.sample_count)
    json["distinct_samples"] = distinct_count;
  if (const int64_t count = totals.exact_match.total_count; count > 0) {
    json["exact_match_interval"] = totals.exact_match.ComputeWilsonInterval(distinct_count);
    if (count < totals.sample_count) json["exact_match_samples"] = count;
  }
  if (const Accuracy babilong = totals.GetBabilongScore(); babilong.total_count > 0) {
    json["babilong_score"] = babilong.value();
    json["babilong_score_interval"] = babilong.ComputeWilsonInterval(distinct_count);
  }
  if (totals.symbols.total_count > 0) {
    json["symbol_accuracy"] = totals.symbols.value();
    json["symbols"] = totals.symbols.total_count;
  }
  for (const auto& [key, mean] : {std::pair<std::string, MeanScore>("token_f1", totals.token_f1),
                                  {"rouge_l", totals.rouge_l},
                                  {"recall", totals.recall}}) {
    if (mean.count == 0) continue;
    json[key] = mean.value();
    json[key + "_interval"] = mean.ComputeInterval(distinct_count);
  }
}

Json DescribeGroup(const ScoreGroup& group) {
  const ScoreAccumulator& totals = group.totals;
  Json json = {{"value", Json::parse(group.value_json)},
               {"label", group.label},
               {"samples", totals.sample_count},
               {"exact_match", totals.exact_match.value()}};
  AddAnswerFields(json, totals, group.distinct_count);
  if (totals.scored_bytes == 0) return json;
  json["tokens"] = std::llround(totals.losses.token_count());
  AddLossFields(json, totals.mean_loss(), totals.losses.token_count(), totals.scored_bytes, {});
  return json;
}

}  // namespace

std::string FormatTaskLabel(const std::string& task, const std::string& setting) {
  return setting.empty() ? task : std::format("{}/{}", task, setting);
}

std::vector<std::string> ListNotes(const ScoreEntry& entry) {
  const ScoreAccumulator& totals = entry.totals;
  const std::string name = std::format("{} at {}{}{}", entry.task, entry.length,
                                       entry.setting.empty() ? "" : ", ", entry.setting);
  std::vector<std::string> notes;
  if (totals.sample_count == 0 && entry.too_long_count == 0)
    notes.push_back(name + ": the task has no sample of that length");
  if (entry.too_long_count > 0)
    notes.push_back(
        std::format("{}: {} questions don't fit, and were left out", name, entry.too_long_count));
  if (entry.too_short_count > 0)
    notes.push_back(std::format("{}: {} records have fewer than {} tokens, and were left out", name,
                                entry.too_short_count, entry.min_tokens));
  if (entry.distinct_count > 0 && entry.distinct_count < totals.sample_count)
    notes.push_back(
        std::format("{}: the samples repeat {} questions, which the interval counts once", name,
                    entry.distinct_count));
  if (const int64_t count = totals.exact_match.total_count;
      count > 0 && count < totals.sample_count)
    notes.push_back(std::format("{}: the exact match is of {} of the {} samples; a chat has none",
                                name, count, totals.sample_count));
  if (totals.babilong.total_count > totals.GetBabilongScore().total_count) {
    notes.push_back(
        entry.task +
        ": there is no BABILong score, since the targets are not the leaderboard's labels");
  } else if (entry.task == "qa7" && totals.babilong.total_count > 0) {
    notes.emplace_back(
        R"(qa7: the leaderboard's rule fails every right "none", which contains "one"; read the exact match)");
  }
  return notes;
}

Json ToJson(const ScoreEntry& entry) {
  const ScoreAccumulator& totals = entry.totals;
  Json json = {{"task", entry.task},
               {"length", entry.length},
               {"samples", totals.sample_count},
               {"exact_match", totals.exact_match.value()},
               {"babilong_score", totals.GetBabilongScore().value()},
               {"stories_too_long", entry.too_long_count}};
  if (entry.token_budget > 0) json["length_tokens"] = entry.token_budget;
  if (!entry.setting.empty()) json["setting"] = entry.setting;
  if (!entry.conditions.empty()) json["conditions"] = entry.conditions;
  if (const std::vector<std::string> notes = ListNotes(entry); !notes.empty())
    json["notes"] = notes;
  if (entry.min_tokens > 0) json["min_tokens"] = entry.min_tokens;
  AddAnswerFields(json, totals, entry.distinct_count);
  if (std::ranges::any_of(totals.by_fact_position, &Accuracy::total_count)) {
    for (int index = 0; index < kDepthBucketCount; ++index) {
      const Accuracy& accuracy = totals.by_fact_position[index];
      Json bucket = {{"samples", accuracy.total_count}, {"exact_match", accuracy.value()}};
      if (totals.recall.count > 0) bucket["recall"] = totals.recall_by_fact_position[index].value();
      json["by_fact_position"].push_back(std::move(bucket));
    }
  }
  if (totals.scored_bytes > 0) {
    json["tokens"] = std::llround(totals.losses.token_count());
    AddLossFields(json, totals.mean_loss(), totals.losses.token_count(), totals.scored_bytes,
                  totals.losses);
  }
  for (const auto& [field, groups] : entry.groups) {
    for (const ScoreGroup& group : groups) json["groups"][field].push_back(DescribeGroup(group));
  }
  return json;
}

Json ToJson(const TextScore& score) {
  Json json = {{"tokens", score.token_count}};
  if (!score.conditions.empty()) json["conditions"] = score.conditions;
  AddLossFields(json, score.loss, score.token_count - 1, score.scored_bytes, score.by_position);
  return json;
}

}  // namespace baton
