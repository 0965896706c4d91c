#include "data/scoring/question.h"

#include <format>
#include <utility>

#include "data/babi/stories.h"
#include "data/options.h"
#include "tests/data/support.h"

namespace baton {
namespace {

// Returns (is_exact_match, is_babilong_match).
std::pair<bool, bool> ComputeScores(const std::string& task, const std::string& question,
                                    const std::string& target, std::string_view output) {
  const AnswerScore score = ScoreAnswer({{}, task, question, target}, output);
  return {score.is_exact_match, score.is_babilong_match};
}

TEST(AnswerScores, ImplementExactMatchAndBabilongMatch) {
  constexpr std::pair kBoth{true, true}, kLenient{false, true}, kNeither{false, false};
  EXPECT_EQ(ComputeScores("qa1", "Where?", "garden", "garden"), kBoth);
  EXPECT_EQ(ComputeScores("qa1", "Where?", "garden", "In the Garden. Or the office"), kLenient);
  EXPECT_EQ(ComputeScores("qa1", "Where?", "garden", "garden or office"), kNeither);
  EXPECT_EQ(ComputeScores("detect", "Where?", "garden", "garden or office"), kNeither);
  EXPECT_EQ(ComputeScores("qa1", "Where?", "garden", ""), kNeither);
  EXPECT_EQ(ComputeScores("qa3", "Before the office?", "garden", "garden, then office"), kLenient);
  EXPECT_EQ(ComputeScores("qa5", "Who gave it to Mary?", "Fred", "fred gave it to Mary"), kLenient);
  EXPECT_EQ(ComputeScores("qa7", "How many?", "none", "none"), std::pair(true, false));
  EXPECT_EQ(ComputeScores("qa8", "What?", "milk,apple", "apple and milk"), kLenient);
  EXPECT_EQ(ComputeScores("qa8", "What?", "milk,apple", "milk"), kNeither);
  EXPECT_EQ(ComputeScores("qa19", "How?", "n,w", "w,n"), kNeither);
  EXPECT_EQ(ComputeScores("", "Why?", "because", "Because."), kLenient);
}

TEST(DecodeLimit, LetsAFreeFormAnswerRunPastItsTarget) {
  EXPECT_EQ(GetDecodeLimit({.min_decode_tokens = 30}, std::nullopt), 30);
  const Question free_form{.min_decode_tokens = 30, .is_free_form = true};
  EXPECT_EQ(GetDecodeLimit(free_form, std::nullopt), 60);
  EXPECT_EQ(GetDecodeLimit(free_form, 40), 40);
}

TEST(AnswerScores, LabelsCoverEveryBabiAnswer) {
  REQUIRE_SHARED("data/babi");
  for (int task = 1; task <= kBabiTaskCount; ++task) {
    const auto file = FindStoriesFile(test::GetSharedPath("data/babi"), task, Split::kTest);
    for (const Story& story : ReadStories(file)) {
      for (const auto& [statement_count, question, answer, deciding_fact_index] : story.queries) {
        ASSERT_EQ(ComputeScores(std::format("qa{}", task), question, answer, answer),
                  std::pair(true, answer != "none"))
            << task << ": " << question << answer;
        ASSERT_EQ(CanonicalizeTarget(std::format("qa{}", task), answer), answer);
      }
    }
  }
}

}  // namespace
}  // namespace baton
