#include "kernels/runtime/cuda_graph.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <utility>

#ifdef BATON_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#endif

#include "kernels/runtime/copy_tensors.h"

namespace baton {

#ifdef BATON_CUDA
// The kernels that `function` enqueues. It allocates from the pool of `anchor`, or from a new one.
class GraphCapture : public at::cuda::CUDAGraph {
 public:
  GraphCapture(GraphCapture* anchor, const std::function<void()>& function) {
    // LibTorch's cached cuBLAS workspaces must not outlive, or be freed before, a graph that uses
    // them. Cleared before and after, they are temporaries of the graph.
    at::cuda::clearCublasWorkspaces();
    // The pool may have to grow, and the allocator can't release its cache during a capture.
    c10::cuda::CUDACachingAllocator::emptyCache();
    // Relaxed mode permits NCCL's threads, and libraries that load a kernel, to allocate memory.
    capture_begin(anchor != nullptr ? anchor->pool() : c10::MempoolId_t(),
                  cudaStreamCaptureModeRelaxed);
    try {
      function();
      at::cuda::clearCublasWorkspaces();
      capture_end();
    } catch (...) {
      at::cuda::clearCublasWorkspaces();
      DiscardCapture();
      throw;
    }
  }

 private:
  // Takes the stream, the caching allocator and the RNG out of capture mode after an error.
  // capture_end() resets the last two only if CUDA accepts the capture, which it does not after an
  // invalid call or with an unjoined stream. So this ends the failed capture directly, and begins a
  // trivial valid one for capture_end() to end.
  void DiscardCapture() {
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream().stream();
    cudaGraph_t partial_graph = nullptr;
    if (cudaStreamEndCapture(stream, &partial_graph) == cudaSuccess && partial_graph != nullptr) {
      cudaGraphDestroy(partial_graph);
    }
    cudaGetLastError();  // Clears the error, which the next launch check would otherwise report.
    try {
      C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
      // Adds a no-op node, because LibTorch warns about empty graphs.
      cudaLaunchHostFunc(stream, [](void* /*data*/) {}, nullptr);
      capture_end();
    } catch (const c10::Error&) {
      cudaGetLastError();  // The caller rethrows the original error.
    }
  }
};

namespace {

// Returns views that don't keep `tensors` allocated, so that the pool's next graph can reuse them.
Tensors MakeNonOwningViews(Tensors tensors) {
  for (at::Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    tensor = at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(), /*deleter=*/nullptr,
                           tensor.options(), tensor.device());
  }
  return tensors;
}

}  // namespace
#else
class GraphCapture {};
#endif

GraphMemoryPool::GraphMemoryPool(c10::Device device, [[maybe_unused]] int64_t reserved_bytes)
    : device_(device) {
#ifdef BATON_CUDA
  if (!device.is_cuda()) return;
  anchor_ = std::make_unique<GraphCapture>(nullptr, [&] {
    const auto options = at::TensorOptions(device).dtype(at::kByte);
    at::empty({std::max<int64_t>(reserved_bytes, 1)}, options).zero_();
  });
#endif
}

GraphMemoryPool::~GraphMemoryPool() = default;

CudaGraph::CudaGraph(GraphMemoryPool& pool, const Tensors& example_inputs, Function function)
    : pool_(pool), function_(std::move(function)) {
#ifdef BATON_CUDA
  if (pool.device_.is_cuda()) {
    Tensors inputs, outputs;
    capture_ = std::make_unique<GraphCapture>(pool.anchor_.get(), [&] {
      inputs = AllocateLike(example_inputs);
      outputs = function_(inputs);
    });
    inputs_ = MakeNonOwningViews(inputs);
    outputs_ = MakeNonOwningViews(outputs);
    return;
  }
#endif
  inputs_ = AllocateLike(example_inputs);
}

CudaGraph::~CudaGraph() = default;

Tensors CudaGraph::Replay(const Tensors& inputs) {
  for (const at::Tensor& output : pool_.emulated_outputs_) {
    if (output.defined() && output.is_floating_point()) output.fill_(NAN);
  }
  CopyTensors(inputs_, inputs);
#ifdef BATON_CUDA
  if (capture_) {
    capture_->replay();
    return outputs_;
  }
#endif
  pool_.emulated_outputs_ = CloneTensors(function_(inputs_));
  return pool_.emulated_outputs_;
}

bool IsCapturing() {
#ifdef BATON_CUDA
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
#else
  return false;
#endif
}

}  // namespace baton
