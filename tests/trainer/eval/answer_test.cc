// The parts of answer generation that need no model.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "data/formats/unicode.h"
#include "trainer/eval/nucleus_sampling.h"
#include "trainer/ui/answer_stream.h"

namespace baton {
namespace {

TEST(SampleNucleus, KeepsTheFewestTokensThatReachTopP) {
  constexpr int kDrawCount = 20'000;
  const std::vector<double> weights = {1, 8, 0, 2, 3, 2};
  const std::vector<std::pair<double, std::vector<double>>> expected_by_top_p = {
      {1, {1 / 16., 8 / 16., 0, 2 / 16., 3 / 16., 2 / 16.}},
      {0.75, {0, 8 / 13., 0, 2 / 13., 3 / 13., 0}},
      {0.51, {0, 8 / 11., 0, 0, 3 / 11., 0}},
      {0.5, {0, 1, 0, 0, 0, 0}},
      {1e-9, {0, 1, 0, 0, 0, 0}}};
  Rng rng(1);
  for (const auto& [top_p, expected] : expected_by_top_p) {
    std::vector<double> counts(weights.size());
    for (int i = 0; i < kDrawCount; ++i) ++counts[SampleNucleus(weights, top_p, rng)];
    for (size_t id = 0; id < weights.size(); ++id) {
      const double stddev = std::sqrt(expected[id] * (1 - expected[id]) / kDrawCount);
      EXPECT_NEAR(counts[id] / kDrawCount, expected[id], 4 * stddev)
          << "top_p " << top_p << ", token " << id;
    }
  }
}

TEST(AnswerStream, EmitsEachCharacterOnceItIsComplete) {
  // An escape, a euro sign, a C1 control character, an invalid byte and a truncated character.
  const std::string text = "a\x1b\n\xE2\x82\xAC\xC2\x9B\xFFz\xF0\x9F";
  const std::vector<std::string> expected = {"a", " ", "\n", "",        "", "€",
                                             "",  " ", "",   "\uFFFDz", "", ""};
  AnswerStream stream(/*is_single_line=*/false);
  for (size_t size = 1; size <= text.size(); ++size) {
    const std::string increment = stream.TakeIncrement(text.substr(0, size), /*is_final=*/false);
    EXPECT_TRUE(IsUtf8(increment));
    EXPECT_EQ(increment, expected[size - 1]) << "after " << size << " bytes";
  }
  EXPECT_EQ(stream.TakeIncrement(text, /*is_final=*/true), "\uFFFD\uFFFD");
  EXPECT_EQ(AnswerStream(/*is_single_line=*/true).TakeIncrement("a\nb\tc", true), "a b c");
}

TEST(AnswerStream, WithholdsWhitespaceThatTrimmingMayRemove) {
  AnswerStream stream(/*is_single_line=*/false);
  EXPECT_EQ(stream.TakeIncrement("a \xC2", /*is_final=*/false), "a");
  EXPECT_EQ(stream.TakeIncrement("a", /*is_final=*/true), "");
}

}  // namespace
}  // namespace baton
