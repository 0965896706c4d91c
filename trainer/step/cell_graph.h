// One cell's forward and backward passes as a pair of CUDA graphs, for inputs of one shape.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/runtime/cuda_graph.h"
#include "trainer/step/cell.h"

namespace baton {

// Everything that a cell's kernels depend on, other than the values of its tensors.
struct CellSignature {
  int64_t layer_begin = 0;
  int64_t layer_end = 0;
  std::vector<std::vector<int64_t>> batch_shapes;  // PackedBatch::GetShape() of each segment.
  double dropout_probability = 0;
  double memory_dropout_probability = 0;
  bool batches_diagonals = false;
  bool requires_grad = false;
  std::vector<bool> state_requires_grad;  // For each tensor of the input state.
  // The backward pass returns its weight gradients as jobs if it defers them or if ShouldGather()
  // with this capacity, and runs the others itself.
  bool defers_weight_grads = false;
  int64_t gather_capacity = 0;
  bool omits_backbone_gradient = false;  // As in ExecutionPolicy.

  auto operator<=>(const CellSignature&) const = default;

  bool ShouldOmitJob(const DeferredWeightGrad& job, const Model& model) const;
  bool ShouldReturnJob(const DeferredWeightGrad& job) const;
};

class CellGraph {
 public:
  struct Gradients {
    CellTensors input_grads;
    std::vector<DeferredWeightGrad> jobs;  // Valid until the next replay in the backward pool.
  };

  // `batches` are examples for `signature`. `model` and `streams` must outlive the graph.
  CellGraph(const Model& model, const StreamPool& streams, CellSignature signature,
            std::span<const PackedBatch> batches);
  CellGraph(const CellGraph&) = delete;
  CellGraph& operator=(const CellGraph&) = delete;

  // Runs the graphs' kernels eagerly, as a capture requires once for each signature, and returns
  // the outputs. The backward pass gets zero gradients, so it changes no weight gradient.
  CellTensors WarmUp(std::span<const PackedBatch> batches, const CellTensors& input);

  // Replays the forward graph and returns copies of its outputs, without autograd history. The
  // first call captures the graphs in the given pools, which every call must repeat.
  // `forward_pool` holds the saved activations until Backward().
  CellTensors Forward(std::span<const PackedBatch> batches, const CellTensors& input,
                      GraphMemoryPool& forward_pool, GraphMemoryPool& backward_pool);
  // Replays the backward graph. An undefined gradient stands for zeros.
  Gradients Backward(const CellTensors& output_grads);

 private:
  // The functions that the graphs capture:
  //   [index buffer of each batch..., input...] -> [output...]
  //   [gradient of each output...] -> [gradient of each input..., the operands of each job...]
  Tensors RunForward(const Tensors& tensors);
  Tensors RunBackward(const Tensors& output_grads);

  const Model& model_;
  const StreamPool& streams_;
  CellSignature signature_;
  std::vector<PackedBatch> batches_;  // Their tensors give only the layout of an index buffer.
  size_t state_count_;
  WeightGradSink weight_grad_sink_;
  std::optional<CudaGraph> forward_graph_, backward_graph_;
  Tensors job_grad_buffers_;  // Of the jobs that RunBackward() returns.

  // From RunForward() to the end of RunBackward(). On a GPU that is only during the capture.
  Tensors leaves_, roots_, cross_stream_tensors_;
  std::vector<DeferredWeightGrad> returned_jobs_;
};

}  // namespace baton
