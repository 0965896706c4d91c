// Runs a cell and its loss, eagerly or as a CUDA graph. Either way the results have an autograd
// graph, so the caller's backward pass is the same: a captured cell is a single autograd node.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "trainer/step/cuda_graph_cache.h"

namespace baton {

// Receives the index of a segment within its cell, and that segment's [label_count] losses.
using TokenLossCallback = std::function<void(size_t segment_index, const at::Tensor& losses)>;

struct CellOptions {
  LayerRange layers;
  double dropout_probability = 0;
  double memory_dropout_probability = 0;
  bool owns_state = false;          // As in ForwardOptions.
  bool should_compute_loss = true;  // And the memory statistics.
  at::Tensor loss_grad;  // In grad mode: the gradient that the backward pass must give the loss.
  TokenLossCallback on_token_losses;  // For evaluation. If set, the output has no loss.
  // The backward pass gives `weight_grad_sink` all its weight gradients if it defers them, and
  // otherwise those that ShouldGather(); it runs the others itself. The sink's owner must submit
  // jobs that aren't deferred before the next cell runs.
  bool defers_weight_grads = false;
  WeightGradSink weight_grad_sink;
};

struct CellOutput {
  MemoryState state;
  at::Tensor hidden_states;  // Undefined after the last layer.
  at::Tensor loss;  // Summed over the labels. Undefined without labels, or if not requested.
  // CellActivations::memory_statistics, summed over the segments and their samples. Undefined if
  // the memory has none, or if the loss is not requested.
  at::Tensor memory_statistics;
  std::shared_ptr<const WeightGradSink> sink;  // Must outlive the backward pass.
};

class CellRunner {
 public:
  explicit CellRunner(const Model& model)
      : model_(model), streams_(model.device(), GetWavefrontStreamCount(model)) {}

  // Call it before each Executor::Run(), when no cell awaits its backward pass. Other limits than
  // the previous call's discard all graphs.
  void BeginRun(const ExecutionPolicy& policy);
  // Runs `options.layers` on `segments` in the current grad mode.
  CellOutput Run(std::vector<Segment> segments, CellTensors input, const CellOptions& options);

  void ClearGraphs() { graph_cache_.reset(); }
  // Null until a run uses graphs.
  const CudaGraphCache* graph_cache() const { return graph_cache_ ? &*graph_cache_ : nullptr; }

 private:
  CellTensors RunCaptured(CudaGraphCache& cache, const CellSignature& signature,
                          std::span<const PackedBatch> batches, const CellTensors& input,
                          const WeightGradSink& weight_grad_sink);
  // Makes the attention dropout of the next forward pass depend only on its samples and layers.
  void SeedDropout(const CellSignature& signature, std::span<const PackedBatch> batches) const;

  const Model& model_;
  StreamPool streams_;
  ExecutionPolicy policy_;
  CudaGraphLimits graph_limits_;  // Those of `graph_cache_`.
  std::optional<CudaGraphCache> graph_cache_;
};

}  // namespace baton
