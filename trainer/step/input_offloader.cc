#include "trainer/step/input_offloader.h"

#include <ATen/ATen.h>

namespace baton {
namespace {

constexpr int kCopyStream = 0;

}  // namespace

void InputOffloader::OffloadTensors(std::span<const Edge> edges) {
  WaitForCopies();
  for (const Edge& edge : edges) {
    const at::Tensor tensor = buffers_.Take(edge);
    if (!tensor.defined()) continue;
    host_tensors_[edge] = at::empty(
        tensor.sizes(), at::TensorOptions(tensor.scalar_type()).pinned_memory(device_.is_cuda()));
    StartCopy(host_tensors_[edge], tensor);
  }
}

void InputOffloader::PrefetchTensors(std::span<const Edge> edges) {
  for (const Edge& edge : edges) {
    const auto node = host_tensors_.extract(edge);
    if (node.empty()) continue;
    const at::Tensor tensor =
        at::empty(node.mapped().sizes(), at::TensorOptions(device_).dtype(node.mapped().dtype()));
    StartCopy(tensor, node.mapped());
    buffers_.Put(edge, tensor);
  }
}

void InputOffloader::WaitForCopies() {
  streams_.WaitForStream(StreamPool::kMainStream, kCopyStream);
  copy_sources_.clear();
}

void InputOffloader::StartCopy(const at::Tensor& destination, const at::Tensor& source) {
  streams_.WaitForStream(kCopyStream, StreamPool::kMainStream);
  streams_.RunOnStream(kCopyStream, [&] { destination.copy_(source, /*non_blocking=*/true); });
  copy_sources_.push_back(source);
}

}  // namespace baton
