// ZeRO-3 storage for the matrices of one layer. They form one flat buffer, of which each rank keeps
// an equal shard. The complete buffers exist only while the layer is in use:
//
//   complete buffers   | matrix 0     | matrix 1 | matrix 2     |pad|   compute type; gradient
//   shard()            | rank 0        | rank 1        | rank 2     |   master, compute, gradient
//
// The matrices' Parameters, and all views of them, stay valid throughout: binding a buffer replaces
// the memory behind their storage. Reading them while none is bound is an error.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "kernels/runtime/parameter.h"

namespace baton {

// The ranks over which weights are sharded. The default is no sharding.
struct WeightSharding {
  int rank = 0;
  int world_size = 1;

  bool is_sharded() const { return world_size > 1; }
};

// Like a tensor, it is a handle: const methods may change the memory that it refers to.
class ShardedLayer {
 public:
  // Returns the size of each rank's shard of `element_count` elements.
  static int64_t GetShardSize(int64_t element_count, int world_size);

  // `shard` is 1-D, with its `offset` into the complete buffers.
  ShardedLayer(Parameter shard, int world_size);

  const Parameter& shard() const { return shard_; }
  // The complete buffers as one 1-D Parameter, whose `master` aliases `compute`.
  const Parameter& complete() const { return complete_; }

  // Returns a new complete buffer in the compute type, in which only this rank's shard is set.
  at::Tensor AllocateWeights() const;
  // Returns a new, zeroed complete gradient.
  at::Tensor AllocateGradient() const;
  // Adds this rank's part of such a gradient, after its reduce-scatter, to shard().grad.
  void AccumulateGradient(const at::Tensor& gradient) const;

  // Make the matrices use `buffer` and keep it alive. An undefined tensor releases the memory.
  void BindWeights(const at::Tensor& buffer) const;
  void BindGradient(const at::Tensor& buffer) const;
  bool has_weights() const { return complete_.compute.storage().data() != nullptr; }

  // Copies the part of `values` that lies in this rank's shard. `offset` is that of its first
  // element in the complete buffers.
  void CopyToShard(const at::Tensor& values, int64_t offset) const;

 private:
  Parameter shard_, complete_;
};

}  // namespace baton
