// ZeRO-1: the optimizer's state and work are sharded over the ranks. Every rank has the complete
// gradient, updates its shard of the weights, and all-gathers the other shards.
//
// Each update rule's part of the flat parameter buffer is sharded separately. With two ranks:
//
//   flat buffer:   | W0 | W1 | W2 | W3 | embeddings, norms, biases, memory |
//   rule:          |       Muon        |               AdamW               |
//   updated by:    | rank 0  | rank 1  |     rank 0      |     rank 1      |
//
// With sharded weights (ZeRO-3), that applies to ParameterStore::flat_trainable(). The shards of a
// ShardedLayer are fixed, so there each rule updates the part of this rank's shard that is its own:
//
//   layer buffer:  | block matrices          | ARMT's matrices |pad|
//   rule:          |          Muon           |        AdamW        |
//   updated by:    |    rank 0     |    rank 1     |    rank 2     |
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "dist/transport/transport.h"
#include "kernels/runtime/parameters.h"
#include "trainer/optim/update_rule.h"

namespace baton {

// The ranks over which the optimizer is sharded. The default is no sharding.
struct OptimizerSharding {
  int rank = 0;
  int world_size = 1;
  Transport* transport = nullptr;

  bool is_sharded() const { return world_size > 1; }
};

// world_size + 1 offsets into a flat buffer: rank r's shard is [bounds[r], bounds[r + 1]).
using ShardBounds = std::vector<int64_t>;

// Splits the elements [begin, end) evenly, at multiples of kParameterAlignment from `begin`.
ShardBounds SplitElements(int64_t begin, int64_t end, int world_size);

// Splits `parameters`, with which flat_trainable() begins, about evenly without cutting any.
ShardBounds SplitWholeParameters(std::span<const Parameter> parameters, int world_size);

// Returns the offset that follows the last of `parameters` in the buffer of `sharded_layer`, or in
// flat_trainable() without one, including its padding. Returns 0 if none is in that buffer.
int64_t GetEndOffset(std::span<const Parameter> parameters, std::optional<int64_t> sharded_layer);

// Returns the bounds of all ranks' shards of `layer`.
ShardBounds GetLayerBounds(const ShardedLayer& layer, int world_size);

// Returns the part of this rank's shard of `layer` that lies in `range`. It may be empty.
Parameter SliceLayerShard(const ParameterStore& weights, int64_t layer, ShardRange range);

inline ShardRange GetShardRange(const ShardBounds& bounds, int rank) {
  return {bounds[rank], bounds[rank + 1]};
}

// Fills in the other ranks' shards of the contiguous `buffer`, whose first element has the flat
// offset `buffer_offset`. Shards are clipped to the buffer. Collective; a no-op without sharding.
void AllGatherShards(const OptimizerSharding& sharding, const ShardBounds& bounds,
                     const at::Tensor& buffer, int64_t buffer_offset = 0);

// An all-to-all of contiguous tensors: rank r's `outgoing[s]` is copied to rank s's `incoming[r]`,
// which must have the same size. Undefined and empty tensors are skipped. Collective.
void ExchangeTensors(const OptimizerSharding& sharding, std::span<const at::Tensor> outgoing,
                     std::span<const at::Tensor> incoming);

}  // namespace baton
