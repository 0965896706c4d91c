#include "data/options.h"

#include <format>
#include <vector>

#include "data/length.h"
#include "data/stratified_index.h"
#include "tests/data/support.h"

namespace baton {
namespace {

TEST(Tasks, ParseNamesRangesAndWeights) {
  EXPECT_EQ(ParseTasks("qa1"), DataOptions().tasks);
  EXPECT_EQ(ParseTasks("QA1-qa10").size(), 10);
  EXPECT_EQ(ParseTasks(" qa3 - 4 , Qa1:2.5"), (TaskMix{{"qa1", 2.5}, {"qa3", 1}, {"qa4", 1}}));
  EXPECT_EQ(FormatTasks(ParseTasks("qa5,qa1,qa3,qa4")), "qa1,qa3-qa5");
  EXPECT_USER_ERROR(ParseTasks("qa21"), "unknown task 'qa21'");
  EXPECT_USER_ERROR(ParseTasks(""), "unknown task");
  EXPECT_USER_ERROR(ParseTasks("qa5-qa2"), "descending order");
  EXPECT_USER_ERROR(ParseTasks("qa1-qa3,qa2"), "qa2 is listed twice");
  EXPECT_USER_ERROR(ParseTasks("qa1:0"), "positive");
}

TEST(Tasks, FormatAndParseRoundTrip) {
  Rng rng(1);
  for (int iteration = 0; iteration < 300; ++iteration) {
    TaskMix tasks;
    for (int64_t task_id = rng.NextInt(1, 9); task_id <= kBabiTaskCount;
         task_id += rng.NextInt(1, 2)) {
      tasks.push_back(
          {std::format("qa{}", task_id), rng.NextIndex(4) > 0 ? 1 : rng.NextDouble() * 1e-4});
    }
    EXPECT_EQ(ParseTasks(FormatTasks(tasks)), tasks);
  }
}

// Stored configs contain this text.
TEST(Tasks, SmallWeightsAreFormattedInFixedNotation) {
  EXPECT_EQ(FormatTasks({{"qa1", 0.0001}, {"copy", 100000}}), "qa1:0.0001,copy:100000");
}

TEST(StratifiedIndex, IsARepeatingPermutation) {
  std::vector<int64_t> indices(11);
  for (int64_t i = 0; i < std::ssize(indices); ++i) indices[i] = GetStratifiedIndex(10, i);
  EXPECT_THAT(indices, ::testing::ElementsAre(5, 2, 9, 6, 3, 0, 7, 4, 1, 8, 5));
}

TEST(Lengths, UseDecimalUnits) {
  EXPECT_EQ(ParseLength("0k"), 0);
  EXPECT_EQ(ParseLength(" 4K"), 4000);
  EXPECT_EQ(ParseLength("1.1M"), 1100000);
  for (const int64_t length : {0, 512, 4000, 1500000, 10000000}) {
    EXPECT_EQ(ParseLength(FormatLength(length)), length);
  }
  for (const char* text : {"", "k", "-4k", "4kb", "4.000", "0.0001k", "nan", "inf", "1001M"}) {
    EXPECT_USER_ERROR(ParseLength(text), "is not a length");
  }
}

TEST(Lengths, MayBeInSegments) {
  for (const char* text : {"16seg", " 16 Segments ", "16SEGS", "16 segment"}) {
    EXPECT_EQ(FormatLength(ParseSampleLength(text)), "16seg");
  }
  EXPECT_THAT(ParseSampleLengths("16, 16seg,16 segments,4k"),
              ::testing::ElementsAre(SampleLength{false, 16}, SampleLength{true, 16},
                                     SampleLength{false, 4000}));
  for (const char* text : {"seg", "0seg", "-1seg", "1.5seg", "16segx"}) {
    EXPECT_USER_ERROR(ParseSampleLength(text), "is not a length");
  }
  EXPECT_EQ(ParseSampleLength("16seg").ToTokens(512), 8192);
  EXPECT_USER_ERROR(ParseSampleLength("2000000seg").ToTokens(512), "exceed the maximum length");
}

}  // namespace
}  // namespace baton
