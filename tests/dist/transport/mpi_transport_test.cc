#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <stdexcept>

#include "dist/comm/poll.h"
#include "tests/dist/transport/transport_contract.h"
#include "tests/support/files.h"

namespace baton {
namespace {

template <typename T>
class HostMemory {
 public:
  explicit HostMemory(std::vector<T> values) : values_(std::move(values)) {}
  T* data() { return values_.data(); }
  std::vector<T> ReadValues() const { return values_; }

 private:
  std::vector<T> values_;
};

class MpiTransportTest : public testing::Test {
 protected:
  const World& world_ = test::GetTestWorld();
  std::unique_ptr<Transport> transport_ = MakeMpiTransport(world_);
};

TEST_F(MpiTransportTest, CollectivesAreCorrectAndBitwiseReproducible) {
  test::ExpectCorrectCollectives<HostMemory, float>(*transport_, ElementType::kFloat32);
  test::ExpectCorrectCollectives<HostMemory, double>(*transport_, ElementType::kFloat64);
}

TEST_F(MpiTransportTest, ShardCollectivesOverlapWithOtherRequests) {
  test::ExpectCorrectShardCollectives<HostMemory, float>(*transport_, ElementType::kFloat32);
  test::ExpectCorrectShardCollectives<HostMemory, double>(*transport_, ElementType::kFloat64);
}

TEST_F(MpiTransportTest, DeliversScheduleMessages) {
  test::ExpectScheduleMessagesDelivered<HostMemory>(*transport_);
}

class TwoRankMpiTransportTest : public MpiTransportTest {
 protected:
  void SetUp() override {
    if (world_.size() != 2) GTEST_SKIP() << "needs two ranks";
  }

  Transport::RequestId PostFromRank0(void* data, int64_t size_bytes, std::any owner = {}) {
    return world_.rank() == 0 ? transport_->PostSend(data, size_bytes, 1, std::move(owner))
                              : transport_->PostReceive(data, size_bytes, 0, std::move(owner));
  }
};

// Some containers forbid process_vm_readv(). A large message then advances only while both ranks
// are inside MPI.
bool CanReadPeerMemory(const World& world) {
  char byte = 0;
  const iovec local = {&byte, 1};
  const iovec invalid_remote = {nullptr, 1};
  const pid_t peer_pid = std::stoi(world.AllGather(std::to_string(getpid()))[1 - world.rank()]);
  const bool is_allowed =
      process_vm_readv(peer_pid, &local, 1, &invalid_remote, 1, 0) < 0 && errno == EFAULT;
  return !world.AllReduceAny(!is_allowed);
}

TEST_F(TwoRankMpiTransportTest, SendCompletesWhileTheSenderIsOutsideMpi) {
  if (!CanReadPeerMemory(world_)) GTEST_SKIP() << "needs process_vm_readv";
  const test::TemporaryDirectory directory;
  const std::filesystem::path marker_directory = world_.Broadcast(directory.path());
  for (const int count : {100, 12000, 1000000}) {
    const std::filesystem::path arrival_marker = marker_directory / std::to_string(count);
    std::vector<int> values(count, world_.rank() == 0 ? 7 : 0);
    const Transport::RequestId request_id = PostFromRank0(values.data(), count * sizeof(int));
    if (world_.rank() == 0) {
      EXPECT_TRUE(PollUntil([&] { return exists(arrival_marker); }, std::chrono::seconds(60)))
          << count;
    }
    transport_->Wait(request_id);
    if (world_.rank() == 1) std::ofstream(arrival_marker).close();
    EXPECT_EQ(std::ranges::count(values, 7), count);
  }
}

TEST_F(TwoRankMpiTransportTest, KeepsTheOwnerAliveUntilWait) {
  auto value = std::make_shared<int>(world_.rank() + 5);
  const Transport::RequestId request_id = PostFromRank0(value.get(), sizeof(int), value);
  EXPECT_EQ(value.use_count(), 2);
  transport_->Wait(request_id);
  transport_->Wait(request_id);
  EXPECT_EQ(value.use_count(), 1);
  EXPECT_EQ(*value, 5);
}

// Otherwise a stall report would name the peer of a rank that hangs after posting a collective.
TEST_F(TwoRankMpiTransportTest, PostedCollectiveCountsAsWaitingOnlyInsideWait) {
  const auto& wait_target = world_.activity().wait_target;
  std::vector<char> shards(2);
  if (world_.rank() == 1) {
    world_.AllReduceAny(false);
    return transport_->Wait(transport_->PostAllGather(shards.data(), 1));
  }
  const Transport::RequestId request_id = transport_->PostAllGather(shards.data(), 1);
  EXPECT_FALSE(PollUntil([&] { return wait_target != RankActivity::kNotWaiting; },
                         std::chrono::milliseconds(50)));
  world_.AllReduceAny(false);
  transport_->Wait(request_id);
  EXPECT_EQ(wait_target, RankActivity::kNotWaiting);
}

TEST_F(TwoRankMpiTransportTest, PeerFailureCancelsTheWaitForAPostedCollective) {
  constexpr int64_t kShardSize = 1 << 20;  // Large enough that free() unmaps the buffer.
  const auto failure = world_.SplitIntoGroups(2)->RunWithErrorPropagation([](const World& group) {
    const std::unique_ptr<Transport> transport = MakeMpiTransport(group);
    const auto post_reduce_scatter = [&] {
      const auto buffer = std::make_shared<std::vector<float>>(2 * kShardSize);
      return transport->PostReduceScatterSum(buffer->data(), kShardSize, ElementType::kFloat32,
                                             buffer);
    };
    post_reduce_scatter();
    if (group.rank() == 1) throw std::runtime_error("injected error");
    post_reduce_scatter();
    transport->Wait(post_reduce_scatter());
    ADD_FAILURE() << "a collective completed without rank 1";
  });
  EXPECT_EQ(failure, "injected error");
}

TEST_F(TwoRankMpiTransportTest, DetectsSizeMismatch) {
  int64_t value = 0;
  const Transport::RequestId request_id = PostFromRank0(&value, world_.rank() == 0 ? 4 : 8);
  if (world_.rank() == 0) return transport_->Wait(request_id);
  EXPECT_THROW(transport_->Wait(request_id), std::logic_error);
}

TEST_F(TwoRankMpiTransportTest, TransfersMoreThanIntMaxBytes) {
  constexpr int64_t kBytes = (int64_t{1} << 31) + 5;
  const std::shared_ptr<void> memory(
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
      [](void* address) { munmap(address, kBytes); });
  ASSERT_NE(memory.get(), MAP_FAILED);
  char* const bytes = static_cast<char*>(memory.get());
  const std::vector<int64_t> marker_offsets = {0, (1 << 30) - 1, 1 << 30, int64_t{1} << 31,
                                               kBytes - 1};
  // All blocks without a marker map the same pages, so the test needs only a few megabytes.
  constexpr int64_t kBlockBytes = 1 << 21;
  const std::unique_ptr<FILE, int (*)(FILE*)> shared_block(fdopen(memfd_create("block", 0), "w+"),
                                                           fclose);
  ASSERT_EQ(ftruncate(fileno(shared_block.get()), kBlockBytes), 0);
  for (int64_t offset = 0; offset < kBytes; offset += kBlockBytes) {
    if (std::ranges::any_of(marker_offsets, [&](int64_t marker_offset) {
          return marker_offset / kBlockBytes == offset / kBlockBytes;
        })) {
      continue;
    }
    ASSERT_NE(mmap(bytes + offset, kBlockBytes, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fileno(shared_block.get()), 0),
              MAP_FAILED);
  }
  for (const int64_t marker_offset : marker_offsets)
    bytes[marker_offset] = world_.rank() == 0 ? marker_offset % 101 + 1 : 0;
  transport_->Wait(PostFromRank0(bytes, kBytes));
  for (const int64_t marker_offset : marker_offsets)
    EXPECT_EQ(bytes[marker_offset], marker_offset % 101 + 1) << marker_offset;
}

}  // namespace
}  // namespace baton
