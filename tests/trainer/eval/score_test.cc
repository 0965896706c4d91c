// Groups, and the scores that sweeps and reports take from an entry.
#include "trainer/eval/score.h"

#include <gtest/gtest.h>

#include <map>
#include <nlohmann/json.hpp>

#include "trainer/eval/score_groups.h"

namespace baton {
namespace {

ScoreEntry MakeEntry(std::vector<SampleResult> results, const std::vector<std::string>& fields,
                     int64_t distinct_count = 0) {
  ScoreEntry entry{.task = "copy",
                   .length = "4k",
                   .results = std::move(results),
                   .distinct_count = distinct_count};
  for (int64_t index = 0; SampleResult& result : entry.results) {
    result.sample_index = index++;
    entry.totals.Add(result);
  }
  entry.groups = GroupResults(entry, fields);
  return entry;
}

using SampleCounts = std::map<std::string, int64_t>;

SampleCounts GetSampleCounts(const ScoreEntry& entry) {
  SampleCounts counts;
  for (const Score& score : ListScores(ToJson(entry)))
    EXPECT_TRUE(counts.emplace(GetColumnName(score), score.sample_count).second);
  return counts;
}

TEST(GroupResults, SortsByValueAndKeepsLabelsDistinct) {
  std::vector<SampleResult> results;
  for (const char* fields : {R"({"a":{"b":10}})", R"({"a.b":9})", R"({"a":{"b":"9"}})", "{}",
                             R"({"a":{"b":9.0}})", R"j({"a.b":"(missing)"})j", R"({"a.b":"x"})"})
    results.push_back({.details = {.fields_json = fields}});
  std::vector<std::pair<std::string, int64_t>> actual;
  for (const ScoreGroup& group : MakeEntry(results, {"a.b"}).groups.at(0).groups)
    actual.emplace_back(group.label, group.totals.sample_count);
  const decltype(actual) expected = {{"9", 2},     {"10", 1}, {"\"(missing)\"", 1},
                                     {"\"9\"", 1}, {"x", 1},  {"(missing)", 1}};
  EXPECT_EQ(actual, expected);
}

TEST(GroupResults, PrefersTheUsersFieldToABuiltInOne) {
  const SampleResult result{.fact_position = 0.5, .details = {.fields_json = R"({"depth":7})"}};
  EXPECT_EQ(MakeEntry({result}, {"depth"}).groups.at(0).groups.at(0).label, "7");
}

TEST(ListScores, CountsARepeatedQuestionOnce) {
  std::vector<SampleResult> results;
  for (const char* target : {"a", "a", "b", "a", "a", "b", "a"})
    results.push_back({.task = "copy", .has_answer = true, .target = target, .fact_position = 0.3});
  const SampleCounts expected = {{"copy@4k", 3},
                                 {"copy@4k (depth=20-40%)", 3},
                                 {"copy@4k (target=a)", 2},
                                 {"copy@4k (target=b)", 1}};
  EXPECT_EQ(GetSampleCounts(MakeEntry(results, {"target"}, 3)), expected);
  EXPECT_EQ(GetSampleCounts(MakeEntry(results, {"target", "depth"}, 3)), expected);
}

TEST(ListScores, CountsChatsOnlyInTheirOwnMetrics) {
  ScoreEntry entry =
      MakeEntry({{.task = "copy", .has_answer = true, .token_f1 = 1}, {.token_f1 = 0}}, {});
  entry.setting = "s";
  EXPECT_EQ(GetSampleCounts(entry), (SampleCounts{{"copy/s@4k", 1}, {"copy/s f1@4k", 2}}));
}

TEST(ListScores, HasASymbolAccuracyOnlyForSeveralSymbols) {
  for (const int64_t symbol_count : {1, 2}) {
    const SampleResult result{.task = "copy", .has_answer = true, .symbol_count = symbol_count};
    EXPECT_EQ(GetSampleCounts(MakeEntry({result}, {})).contains("copy symbols@4k"),
              symbol_count > 1);
  }
}

}  // namespace
}  // namespace baton
