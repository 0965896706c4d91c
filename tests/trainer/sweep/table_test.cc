#include "trainer/sweep/statistics.h"

#include <gtest/gtest.h>

#include <array>

#include "trainer/ui/table.h"

namespace baton {
namespace {

TEST(Statistics, StudentQuantilesEqualScipys) {
  for (const auto& [degrees_of_freedom, expected] : {std::pair{1, 12.7062047362},
                                                     {2, 4.3026527297},
                                                     {3, 3.1824463053},
                                                     {4, 2.7764451052},
                                                     {9, 2.2621571628},
                                                     {30, 2.0422724563},
                                                     {1999, 1.9611514202}})
    EXPECT_NEAR(ComputeStudentQuantile(degrees_of_freedom), expected, 1e-8);
}

TEST(Statistics, SeedsThatAgreeKeepTheSamplingError) {
  const Statistics statistics = ComputeFractionStatistics(std::array{1.0, 1.0, 1.0}, 100);
  EXPECT_NEAR(statistics.low, 0.963007, 1e-6);
  EXPECT_EQ(statistics.high, 1);
  EXPECT_TRUE(std::isnan(ComputeFractionStatistics(std::array{0.5}, 0).low));
}

TEST(Table, LatexEscapesEveryText) {
  const Table table{.caption = "50%",
                    .columns = {{"a_b"}, {"c", true}},
                    .rows = {{{{R"([1] \input{x} & $)"}, {.text = "9", .is_best = true}}}}};
  const std::string latex = FormatLatex(table);
  EXPECT_TRUE(latex.contains(R"(\caption{50\%})") && latex.contains(R"(a\_b & c \\)")) << latex;
  EXPECT_TRUE(latex.contains(R"({[}1{]} \textbackslash{}input\{x\} \& \$ & \textbf{9} \\)"))
      << latex;
}

}  // namespace
}  // namespace baton
