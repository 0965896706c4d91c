// CUDA graphs that share memory pools. On the CPU they are emulated, so that their callers can be
// tested without a GPU.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "kernels/runtime/autograd.h"

namespace baton {

class GraphCapture;

// The memory of some CUDA graphs. They all use the same addresses, so a replay of one overwrites
// the inputs, temporaries and outputs of every other.
class GraphMemoryPool {
 public:
  // Reserves `reserved_bytes` as one block, so that graphs of different shapes don't fragment the
  // pool. The pool grows if a graph needs more.
  GraphMemoryPool(c10::Device device, int64_t reserved_bytes);
  ~GraphMemoryPool();

 private:
  friend class CudaGraph;

  c10::Device device_;
  std::unique_ptr<GraphCapture> anchor_;  // LibTorch frees a pool with its last graph.
  Tensors emulated_outputs_;              // Of the last replay on the CPU.
};

// On a GPU, the constructor calls `function` once to capture its kernels, and Replay() launches
// them again on the same addresses. So `function` must take everything that varies from its
// argument, must not synchronize with the device, and must have run once before, to initialize the
// libraries that it calls. On the CPU, each Replay() calls `function`.
class CudaGraph {
 public:
  using Function = std::function<Tensors(const Tensors& inputs)>;

  // `example_inputs` gives the inputs' shapes and types; any may be undefined. `pool` must outlive
  // the graph. If `function` throws, the capture is discarded and the stream remains usable.
  CudaGraph(GraphMemoryPool& pool, const Tensors& example_inputs, Function function);
  ~CudaGraph();

  // Copies `inputs` into the graph's own (zeros for an undefined one) and runs it. The results are
  // valid until the next replay in the pool; on the CPU, that replay fills them with NaN.
  Tensors Replay(const Tensors& inputs);

 private:
  GraphMemoryPool& pool_;
  Function function_;
  std::unique_ptr<GraphCapture> capture_;  // Null on the CPU.
  Tensors inputs_, outputs_;               // On a GPU, views that don't own their memory.
};

// Returns true if the current CUDA stream is being captured, so the host must not synchronize.
bool IsCapturing();

}  // namespace baton
