// A tensor with a weight's shape, such as its first moment, whose elements may be spread over the
// ranks. Checkpoints hold it complete, so that they don't depend on the world size.
#pragma once

#include <functional>
#include <span>

#include "trainer/optim/sharding.h"
#include "trainer/optim/update_rule.h"

namespace baton {

// It refers to the arguments of its constructor.
class DistributedTensor {
 public:
  // `slices` include this rank's elements of `weight`, and `bounds` divide the weight's buffer.
  DistributedTensor(const Parameter& weight, std::span<const BufferSlice> slices,
                    const ShardBounds& bounds, const OptimizerSharding& sharding);

  // Returns the complete tensor: without sharding a view, and otherwise a new tensor. Collective.
  at::Tensor GatherValues() const;
  // Calls `fill` to overwrite a complete tensor, and keeps this rank's elements. Not collective.
  void AssignValues(const std::function<void(const at::Tensor& complete)>& fill) const;

 private:
  // Returns the view of this rank's elements in `complete`.
  at::Tensor SliceLocalElements(const at::Tensor& complete) const;

  const Parameter& weight_;
  const ShardBounds& bounds_;
  const OptimizerSharding& sharding_;
  at::Tensor local_values_;  // 1-D. Undefined if this rank has no element of the weight.
  int64_t local_begin_ = 0;  // The index of local_values_[0] in the flattened weight.
};

}  // namespace baton
