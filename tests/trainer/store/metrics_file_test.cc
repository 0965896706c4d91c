#include "trainer/store/metrics_file.h"

#include <cmath>
#include <vector>

#include "tests/support/files.h"

namespace baton::test {
namespace {

TEST(ReadMetrics, ReadsEachFieldAndSkipsMalformedLines) {
  const TemporaryDirectory scratch;
  const std::filesystem::path path = scratch.WriteFile("metrics.jsonl", R"(
{"kind":"train","step":1,"stage":2,"segments":3,"loss":null,"lr":1e-3,"tokens":7,"seconds":2,"memory/a":0.5}
{"kind":"train","step":2,"loss":
{"kind":"train","step":3,"tokens":1e30}
{"kind":"validation","step":4,"exact_match":[1]}
[{"step":5}]
{"kind":"validation","step":6,"exact_match":{"qa1":0.25},"tracked_loss":{"text@4k":3},"other":[]}
{"kind":"train","step":7})");
  std::vector<MetricsRecord> records;
  ReadMetrics(path, /*after_step=*/0,
              [&](const MetricsRecord& record) { records.push_back(record); });
  ASSERT_EQ(records.size(), 2);
  const MetricsRecord &train = records[0], &validation = records[1];
  using Scores = std::map<std::string, double>;
  EXPECT_EQ(std::tuple(train.kind, train.step, train.stage, train.segment_count, train.token_count),
            std::tuple("train", 1, 2, 3, 7));
  EXPECT_TRUE(std::isnan(train.loss));
  EXPECT_EQ(train.learning_rate, 1e-3);
  EXPECT_EQ(train.seconds, 2);
  EXPECT_EQ(train.memory_metrics, (Scores{{"memory/a", 0.5}}));
  EXPECT_EQ(validation.step, 6);
  EXPECT_EQ(validation.exact_match, (Scores{{"qa1", 0.25}}));
  EXPECT_EQ(validation.tracked_loss, (Scores{{"text@4k", 3}}));
}

}  // namespace
}  // namespace baton::test
