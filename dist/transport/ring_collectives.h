// Ring collectives over MPI point-to-point messages, for large host buffers.
#pragma once

#include <cstdint>
#include <span>

#include "dist/comm/communicator.h"
#include "dist/transport/transport.h"

namespace baton {

// All ranks must call the collectives in the same order, one at a time. They block, and their
// parameters are as in Transport.
struct Ring {
  void AllReduceSum(void* data, int64_t element_count, ElementType type) const;
  void AllGather(void* data, std::span<const int64_t> byte_offsets) const;
  void AllGatherEqualShards(void* data, int64_t shard_size_bytes) const;
  void ReduceScatterSum(void* data, int64_t shard_element_count, ElementType type) const;

  int rank = 0;
  int size = 1;
  Communicator communicator;
  // True on the progress thread. Its waits leave RankActivity::wait_target to the main thread,
  // which may be computing, hung, or waiting for another peer at the same time.
  bool is_background = false;
};

}  // namespace baton
