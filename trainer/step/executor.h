// Runs a rank's list of actions (dist/schedule/schedule.h) on a model. Training and evaluation, on
// any number of ranks, all go through it.
//
// Each cell has its own autograd graph, which is detached at the tensors that enter and leave the
// cell. The executor passes those tensors and their gradients between cells itself:
//
//     state (0)  +-----------+  state (1)  +-----------+  state (2)  +-----------+
//   -----------> | segment 0 | ----------> | segment 1 | ----------> | segment 2 | -> loss
//                |           | <---------- |           | <---------- |           |
//                +-----------+  gradient   +-----------+  gradient   +-----------+
//
// So an arrow can cross ranks (pipeline parallelism), a backward arrow can be dropped (truncated
// BPTT), and a cell can be run again from its saved input (activation recomputation, also known as
// activation checkpointing; `train.replay` in the config).
#pragma once

#include <cstdint>
#include <memory>

#include "dist/transport/transport.h"
#include "model/model.h"
#include "trainer/step/cell_runner.h"
#include "trainer/step/trace.h"
#include "trainer/step/workload.h"

namespace baton {

struct ExecutionResult {
  at::Tensor loss;    // Summed over this rank's labels; a scalar on the model's device.
  MemoryState state;  // The output of micro-batch 0's last segment, if this rank computed it.
  // CellActivations::memory_statistics, summed over this rank's samples and segments. Defined only
  // in training, and only if the memory has a loss or a metric. See memory_metrics.h.
  at::Tensor memory_statistics;
};

class Executor {
 public:
  // The arguments must outlive the executor. It and Run() throw the UserErrors of state_checks.h.
  Executor(const Model& model, Transport& transport, RankActivity& activity);

  // Runs `workload.actions`. In training, adds the gradient of the objective
  //
  //   summed cross-entropy / label_count + summed memory loss / sample_segment_count
  //
  // into the model's gradient buffer, and sums that over the ranks.
  // `initial_state` is the input of segment 0 of micro-batch 0, for a long sample that is evaluated
  // in several calls. `trace`, if not null, records each action.
  ExecutionResult Run(const RankWorkload& workload, const MemoryState& initial_state = {},
                      Trace* trace = nullptr) const;

  // Sends the `state` of `sample_count` samples from `source_rank` to `destination_rank`, and
  // returns it there. Both must call it, each with its own `rank`.
  MemoryState TransferState(const MemoryState& state, int64_t sample_count, int source_rank,
                            int destination_rank, int rank) const;

  // Destroys the captured CUDA graphs, which frees their memory.
  void ClearCudaGraphs() const { cell_runner_->ClearGraphs(); }
  // Null until a workload uses CUDA graphs.
  const CudaGraphCache* graph_cache() const { return cell_runner_->graph_cache(); }

 private:
  const Model& model_;
  Transport& transport_;
  RankActivity& activity_;
  std::unique_ptr<CellRunner> cell_runner_;
};

}  // namespace baton
