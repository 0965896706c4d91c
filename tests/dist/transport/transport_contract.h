// Checks of the Transport contract, shared by the MPI and NCCL tests.
//
// A `Memory<T>` is a movable buffer constructed from a vector of values. data() returns its address
// for the transport, and ReadValues() copies the values back.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "dist/transport/transport.h"
#include "tests/dist/schedule/test_cases.h"
#include "tests/support/mpi.h"

namespace baton::test {

template <typename T>
std::vector<T> MakeRandomValues(uint64_t seed, int64_t count) {
  Rng rng(seed);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(rng.NextDouble());
  return values;
}

// Returns true if `actual` is the elements from index `offset` of the sum over all ranks of
// MakeRandomValues(rank, count).
template <typename T>
bool IsSumOverRanks(const std::vector<T>& actual, int64_t count, int64_t offset = 0) {
  const int world_size = GetTestWorld().size();
  std::vector<long double> errors(actual.begin(), actual.end());
  for (int rank = 0; rank < world_size; ++rank) {
    std::ranges::transform(errors, MakeRandomValues<T>(rank, count) | std::views::drop(offset),
                           errors.begin(), std::minus());
  }
  // Each of the world_size - 1 additions rounds a value below world_size by at most half an ulp.
  const long double tolerance =
      std::numeric_limits<T>::epsilon() * world_size * (world_size - 1) / 2;
  return std::ranges::all_of(errors, [&](auto error) { return std::abs(error) <= tolerance; });
}

// Checks the blocking all-reduce, the posted all-reduce and the all-gather.
template <template <typename> class Memory, typename T>
void ExpectCorrectCollectives(Transport& transport, ElementType type) {
  const World& world = GetTestWorld();
  for (const int64_t count : {0, 1, 3, 1000, 600001}) {
    const auto run_all_reduce = [&] {
      Memory<T> buffer(MakeRandomValues<T>(world.rank(), count));
      transport.AllReduceSum(buffer.data(), count, type);
      return buffer.ReadValues();
    };
    const std::vector<T> result = run_all_reduce();
    EXPECT_TRUE(IsSumOverRanks(result, count)) << count;
    EXPECT_TRUE(run_all_reduce() == result) << count;
    const std::string bits(reinterpret_cast<const char*>(result.data()), count * sizeof(T));
    EXPECT_TRUE(world.Broadcast(bits) == bits) << count;

    std::vector<Memory<T>> posted;
    for (int i = 0; i < 3; ++i)
      transport.PostAllReduceSum(
          posted.emplace_back(MakeRandomValues<T>(world.rank(), count)).data(), count, type);
    transport.WaitAll();
    for (const Memory<T>& buffer : posted) EXPECT_TRUE(buffer.ReadValues() == result) << count;

    // All-gather of slices of unequal size. Rank 0's is empty unless it is the only rank.
    std::vector<int64_t> offsets = {0};
    std::vector<T> expected;
    for (int rank = 0; rank < world.size(); ++rank) {
      const std::vector<T> rank_values = MakeRandomValues<T>(rank, count);
      const int64_t end =
          world.size() == 1 ? count : count * rank * rank / (world.size() - 1) / (world.size() - 1);
      expected.insert(expected.end(), rank_values.begin() + std::ssize(expected),
                      rank_values.begin() + end);
      offsets.push_back(end * sizeof(T));
    }
    Memory<T> gathered(MakeRandomValues<T>(world.rank(), count));
    transport.AllGather(gathered.data(), offsets);
    EXPECT_TRUE(gathered.ReadValues() == expected) << count;
  }
}

// Checks the posted all-gather and reduce-scatter, while a posted all-reduce and a transfer are in
// flight. Ranks wait for the requests in different orders.
template <template <typename> class Memory, typename T>
void ExpectCorrectShardCollectives(Transport& transport, ElementType type) {
  const World& world = GetTestWorld();
  for (const int64_t shard_size : {0, 1, 1000, 150001}) {
    const int64_t count = shard_size * world.size();
    const int64_t shard_offset = shard_size * world.rank();
    const auto read_shard = [&](const Memory<T>& buffer) {
      const std::vector<T> values = buffer.ReadValues();
      return std::vector(values.begin() + shard_offset, values.begin() + shard_offset + shard_size);
    };
    const std::vector<T> complete_values = MakeRandomValues<T>(world.size(), count);
    std::vector<T> shard_values(count, -1);
    std::copy_n(complete_values.begin() + shard_offset, shard_size,
                shard_values.begin() + shard_offset);
    const std::vector<T> rank_values = MakeRandomValues<T>(world.rank(), count);
    Memory<T> gathered(shard_values), scattered(rank_values), scattered_again(rank_values),
        reduced(rank_values), message(rank_values), blocking(rank_values);

    const auto gather_owner = std::make_shared<int>();
    const auto scatter_owner = std::make_shared<int>();
    const Transport::RequestId gather_id =
        transport.PostAllGather(gathered.data(), shard_size * sizeof(T), gather_owner);
    transport.PostAllReduceSum(reduced.data(), count, type);
    const bool has_message = world.size() > 1 && world.rank() < 2;
    if (has_message && world.rank() == 0) transport.PostSend(message.data(), count * sizeof(T), 1);
    if (has_message && world.rank() == 1)
      transport.PostReceive(message.data(), count * sizeof(T), 0);
    const Transport::RequestId scatter_id =
        transport.PostReduceScatterSum(scattered.data(), shard_size, type, scatter_owner);
    transport.PostReduceScatterSum(scattered_again.data(), shard_size, type);

    const auto wait_for = [&](Transport::RequestId request_id, const std::shared_ptr<int>& owner) {
      EXPECT_EQ(owner.use_count(), 2);
      transport.Wait(request_id);
      EXPECT_EQ(owner.use_count(), 1);
    };
    if (world.rank() % 2 == 0) wait_for(scatter_id, scatter_owner);
    wait_for(gather_id, gather_owner);
    EXPECT_TRUE(gathered.ReadValues() == complete_values) << shard_size;
    if (world.rank() % 2 == 1) wait_for(scatter_id, scatter_owner);
    EXPECT_TRUE(IsSumOverRanks(read_shard(scattered), count, shard_offset)) << shard_size;

    transport.AllReduceSum(blocking.data(), count, type);  // Also completes the other requests.
    EXPECT_TRUE(IsSumOverRanks(blocking.ReadValues(), count)) << shard_size;
    EXPECT_TRUE(reduced.ReadValues() == blocking.ReadValues()) << shard_size;
    EXPECT_TRUE(read_shard(scattered_again) == read_shard(scattered)) << shard_size;
    EXPECT_TRUE(!has_message || message.ReadValues() == MakeRandomValues<T>(0, count))
        << shard_size;
  }
}

// Runs the messages of random schedules, with contents derived from each message's cell and sender.
// Odd seeds wait for each message immediately, and even seeds only at the end.
template <template <typename> class Memory>
void ExpectScheduleMessagesDelivered(Transport& transport) {
  const World& world = GetTestWorld();
  for (int seed = 0; seed < 30; ++seed) {
    Rng rng(DeriveSeed(seed));
    const Mesh mesh(world.size(), rng.NextInt(2, 4), 8);
    const StepPartition partition = PartitionStep(mesh, MakeRandomSegmentCounts(rng, 10, 8),
                                                  2)[mesh.GetGroupIndex(world.rank())];
    const Schedule schedule = BuildTrainingSchedule(partition, MakeRandomOptions(rng, partition));
    std::vector<std::pair<Memory<float>, std::vector<float>>> messages;
    for (const Action& action : schedule[world.rank() - partition.first_rank]) {
      const bool is_send = IsSend(action.kind);
      if (!is_send && !IsReceive(action.kind)) continue;
      const uint64_t message_seed =
          DeriveSeed(seed, action.cell.micro_batch_index, action.cell.segment_index,
                     is_send ? world.rank() : action.peer_rank);
      const int64_t count = message_seed % 3 == 0 ? 20000 : message_seed % 50;
      const std::vector<float> values = MakeRandomValues<float>(message_seed, count);
      void* data =
          messages.emplace_back(is_send ? values : std::vector<float>(count), values).first.data();
      const Transport::RequestId request_id =
          is_send ? transport.PostSend(data, count * sizeof(float), action.peer_rank)
                  : transport.PostReceive(data, count * sizeof(float), action.peer_rank);
      if (seed % 2 == 0) continue;
      transport.Wait(request_id);
      EXPECT_TRUE(messages.back().first.ReadValues() == values) << seed << ": " << ToString(action);
    }
    transport.WaitAll();
    for (const auto& [buffer, values] : messages)
      EXPECT_TRUE(buffer.ReadValues() == values) << seed;
  }
}

}  // namespace baton::test
