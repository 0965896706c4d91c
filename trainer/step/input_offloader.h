// Moves the inputs that cells save for recomputation to pinned host memory, and back. The copies
// run on a stream of their own, beside the next cell. On the CPU they are plain copies.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "kernels/runtime/streams.h"
#include "trainer/step/activation_buffers.h"

namespace baton {

class InputOffloader {
 public:
  // `buffers` must outlive it.
  InputOffloader(ActivationBuffers& buffers, at::Device device)
      : buffers_(buffers), device_(device), streams_(device, /*side_stream_count=*/1) {}

  // Calls WaitForCopies(), removes the tensors at `edges` from the buffers, and starts their
  // copies.
  void OffloadTensors(std::span<const Edge> edges);
  // Puts those of `edges` that are offloaded back into the buffers. They may be read only after
  // WaitForCopies().
  void PrefetchTensors(std::span<const Edge> edges);
  // Makes the compute stream wait for all copies. It does not block the host.
  void WaitForCopies();

 private:
  void StartCopy(const at::Tensor& destination, const at::Tensor& source);

  ActivationBuffers& buffers_;
  at::Device device_;
  StreamPool streams_;
  std::map<Edge, at::Tensor> host_tensors_;
  // Keeps the allocator from reusing their memory on the compute stream while they are copied.
  std::vector<at::Tensor> copy_sources_;
};

}  // namespace baton
