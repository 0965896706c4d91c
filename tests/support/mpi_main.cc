#include <gtest/gtest.h>

#include <format>

#include "base/logging.h"
#include "tests/support/mpi.h"

namespace baton::test {
namespace {

class AbortJobOnFailure : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    test_name_ = std::format("{}.{}", test.test_suite_name(), test.name());
  }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    const World& world = GetTestWorld();
    world.AbortJob(
        std::format("[  FAILED  ] {} on rank {} of {}\n{}:{}: {}", test_name_, world.rank(),
                    world.size(), result.file_name() != nullptr ? result.file_name() : "",
                    result.line_number(), result.message()),
        kInternalError);
  }

  std::string test_name_;
};

}  // namespace

const World& GetTestWorld() {
  static const World world;
  return world;
}

}  // namespace baton::test

int main(int argc, char** argv) {
  baton::InitializeLogging();
  const baton::World& world = baton::test::GetTestWorld();
  testing::InitGoogleTest(&argc, argv);
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  if (world.rank() != 0) delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new baton::test::AbortJobOnFailure);
  return RUN_ALL_TESTS();
}
