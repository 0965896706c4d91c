#include "kernels/runtime/sharded_layer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/logging.h"

namespace baton {
namespace {

// The storage keeps its size without memory, so that views of it can be created at any time.
void ReplaceMemory(const at::Tensor& tensor, const at::Tensor& buffer) {
  if (!buffer.defined()) return tensor.storage().set_data_ptr_noswap({nullptr, tensor.device()});
  CHECK_EQ(buffer.nbytes(), tensor.nbytes()) << "the buffer has the wrong size for the layer";
  tensor.storage().set_data_ptr_noswap(c10::InefficientStdFunctionContext::makeDataPtr(
      buffer.data_ptr(), [owner = buffer](void* /*data*/) {}, tensor.device()));
}

at::Tensor MakeUnboundTensor(int64_t size, const at::TensorOptions& options) {
  at::Tensor tensor = at::empty({size}, options);
  ReplaceMemory(tensor, {});
  return tensor;
}

}  // namespace

int64_t ShardedLayer::GetShardSize(int64_t element_count, int world_size) {
  return CeilDivide(element_count, world_size * kParameterAlignment) * kParameterAlignment;
}

ShardedLayer::ShardedLayer(Parameter shard, int world_size) : shard_(std::move(shard)) {
  const int64_t size = shard_.master.numel() * world_size;
  complete_.master = complete_.compute = MakeUnboundTensor(size, shard_.compute.options());
  complete_.grad = MakeUnboundTensor(size, shard_.grad.options());
}

at::Tensor ShardedLayer::AllocateWeights() const {
  at::Tensor buffer = at::empty(complete_.compute.sizes(), complete_.compute.options());
  buffer.narrow(0, shard_.offset, shard_.compute.numel()).copy_(shard_.compute);
  return buffer;
}

at::Tensor ShardedLayer::AllocateGradient() const {
  return at::zeros(complete_.grad.sizes(), complete_.grad.options());
}

void ShardedLayer::AccumulateGradient(const at::Tensor& gradient) const {
  shard_.grad.add_(gradient.narrow(0, shard_.offset, shard_.grad.numel()));
}

void ShardedLayer::BindWeights(const at::Tensor& buffer) const {
  shard_.prepared_weights->ReleaseCopies();
  ReplaceMemory(complete_.compute, buffer);
}

void ShardedLayer::BindGradient(const at::Tensor& buffer) const {
  ReplaceMemory(complete_.grad, buffer);
}

void ShardedLayer::CopyToShard(const at::Tensor& values, int64_t offset) const {
  const int64_t begin = std::max(offset, shard_.offset);
  const int64_t end = std::min(offset + values.numel(), shard_.offset + shard_.master.numel());
  if (begin >= end) return;
  shard_.SliceRows(begin - shard_.offset, end - begin)
      .Assign(values.reshape(-1).slice(0, begin - offset, end - offset));
}

}  // namespace baton
