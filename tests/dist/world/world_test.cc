#include "dist/world/world.h"

#include <gmock/gmock.h>

#include <cmath>
#include <stdexcept>

#include "base/environment.h"
#include "dist/comm/communication_error.h"
#include "tests/support/mpi.h"

namespace baton {
namespace {

using test::GetTestWorld;

TEST(World, MatchesTheLauncherEnvironment) {
  const World& world = GetTestWorld();
  EXPECT_EQ(std::to_string(world.rank()), GetEnvironmentVariable("OMPI_COMM_WORLD_RANK"));
  EXPECT_EQ(std::to_string(world.size()), GetEnvironmentVariable("OMPI_COMM_WORLD_SIZE"));
  EXPECT_EQ(world.local_rank(), world.rank());  // Tests run on one host.
  EXPECT_EQ(std::to_string(world.local_size()),
            GetEnvironmentVariable("OMPI_COMM_WORLD_LOCAL_SIZE"));
  EXPECT_GE(world.thread_count(), 1);
}

TEST(World, AllGathersAndBroadcastsStringsOfAnyLength) {
  const World& world = GetTestWorld();
  const auto make_text = [](int rank) {
    return std::string(100000 * rank, static_cast<char>(rank - 1));
  };
  const std::vector<std::string> texts = world.AllGather(make_text(world.rank()));
  ASSERT_EQ(std::ssize(texts), world.size());
  for (int rank = 0; rank < world.size(); ++rank) EXPECT_TRUE(texts[rank] == make_text(rank));
  EXPECT_TRUE(world.Broadcast(make_text(world.rank() + 2)) == make_text(2));
  EXPECT_TRUE(world.Broadcast(make_text(world.rank())).empty());
}

TEST(World, AllReduceSumAddsOverRanks) {
  const World& world = GetTestWorld();
  EXPECT_THAT(world.AllReduceSum({1, std::ldexp(1, world.rank())}),
              testing::ElementsAre(world.size(), (1 << world.size()) - 1));
  EXPECT_THAT(world.AllReduceSum({}), testing::IsEmpty());
}

TEST(World, GroupContinuesAfterOneOfItsRanksFails) {
  const World& world = GetTestWorld();
  const int group_size = world.size() == 4 ? 2 : 1;
  const std::unique_ptr<World> group = world.SplitIntoGroups(group_size);
  const auto expect_group_sum = [&](const World& group_world) {
    const int first_rank = world.rank() - world.rank() % group_size;
    const int expected_sum = group_size == 1 ? first_rank : first_rank + (first_rank + 1);
    EXPECT_EQ(group_world.AllReduceSum({1.0 * world.rank()})[0], expected_sum);
  };
  const auto failure = group->RunWithErrorPropagation([&](const World& group_world) {
    if (world.rank() == 1) throw std::runtime_error("injected error");
    expect_group_sum(group_world);
  });
  EXPECT_EQ(failure, world.rank() / group_size == 1 / group_size ? std::optional("injected error")
                                                                 : std::nullopt);
  EXPECT_EQ(group->RunWithErrorPropagation(expect_group_sum), std::nullopt);

  // The primary error is reported, although a lower rank has a CommunicationError.
  EXPECT_EQ(group->RunWithErrorPropagation([](const World& group_world) {
    if (group_world.rank() + 1 < group_world.size())
      throw CommunicationError("the peer closed its socket");
    throw std::runtime_error("the cause");
  }),
            "the cause");
  EXPECT_EQ(group->RunWithErrorPropagation([](const World&) { throw std::runtime_error(""); }), "");
  world.Barrier();
}

}  // namespace
}  // namespace baton
