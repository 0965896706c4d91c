#include "data/scoring/text_metrics.h"

#include <format>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/strings.h"
#include "data/scoring/question.h"
#include "tests/data/tokenizer/support.h"

namespace baton {
namespace {

TEST(TextMetrics, EqualSquadAndRougeScore) {
  REQUIRE_SHARED("data/books");
  const std::string python = GetEnvironmentVariable("BATON_PYTHON");
  if (python.empty() && !test::IsRunningInCi()) GTEST_SKIP() << "BATON_PYTHON isn't set";
  const test::TemporaryDirectory scratch;
  const std::filesystem::path cases_path = scratch.path() / "cases.json";
  const std::string command = std::format(
      "'{}' -B '{}/tests/data/scoring/write_metric_cases.py' '{}' '{}'", python, BATON_SOURCE_DIR,
      test::GetSharedPath("data/books/test/pg11.txt").string(), cases_path.string());
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  const std::vector<std::tuple<std::string, std::string, double, double>> cases =
      nlohmann::json::parse(test::ReadFileBytes(cases_path));
  ASSERT_GT(cases.size(), 4000U);
  for (const auto& [target, output, token_f1, rouge_l] : cases) {
    SCOPED_TRACE(std::format("target {:?}, output {:?}", target, output));
    EXPECT_DOUBLE_EQ(ComputeTokenF1(target, output), token_f1);
    EXPECT_DOUBLE_EQ(ComputeRougeL(target, output), rouge_l);
  }
}

TEST(TextMetrics, HandleEmptyAndInvalidText) {
  EXPECT_EQ(ComputeTokenF1("", "The."), 1);
  EXPECT_EQ(ComputeTokenF1("cat", ""), 0);
  EXPECT_EQ(ComputeRougeL("", ""), 0);
  EXPECT_EQ(ComputeTokenF1("cat \uFFFD", "cat \xE4"), 1);
  EXPECT_EQ(ComputeRougeL("cat dog",
                          "cat\xFF"
                          "dog"),
            1);
}

TEST(TextMetrics, AreComputedOnlyWhereTheyApply) {
  Question question{.target = "the black cat sat"};
  AnswerScore score = ScoreAnswer(question, "A cat, black.");
  EXPECT_TRUE(std::isnan(score.token_f1) && std::isnan(score.rouge_l) && std::isnan(score.recall));
  question.is_free_form = true;
  question.expected_items = {"CAT", "lack", "dog", "É"};
  score = ScoreAnswer(question, "A cat, black.");
  EXPECT_DOUBLE_EQ(score.token_f1, 0.8);
  EXPECT_DOUBLE_EQ(score.rouge_l, 2.0 / 7);
  EXPECT_EQ(score.recall, 0.5);
  EXPECT_EQ(ScoreAnswer(question, "café").recall, 0.25);
}

TEST(TextMetrics, NeedleAnswersMatchOnTheirFirstItems) {
  const auto is_match = [](const std::vector<std::string>& items, std::string_view output) {
    return ScoreAnswer({.task = "multikey", .target = JoinStrings(items, " ")}, output)
        .is_exact_match;
  };
  EXPECT_TRUE(is_match({"512"}, ": 512. Remember it. 7 is"));
  for (const char* output : {"", "5120", "51", "7 512"}) EXPECT_FALSE(is_match({"512"}, output));
  const std::string uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
  EXPECT_TRUE(is_match({uuid}, "it is " + uuid + "."));
  EXPECT_FALSE(is_match({uuid}, uuid + "0"));
  const std::vector<std::string> names = {"QXBMJ", "ZOKFW"};
  EXPECT_TRUE(is_match(names, "VAR ZOKFW, VAR ZOKFW, VAR QXBMJ."));
  for (const char* output : {"QXBMJ", "QXBMJ AAAAA ZOKFW", "QXBMJZOKFW"})
    EXPECT_FALSE(is_match(names, output));
}

}  // namespace
}  // namespace baton
