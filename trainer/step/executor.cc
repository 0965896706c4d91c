#include "trainer/step/executor.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "base/logging.h"
#include "trainer/optim/collectives.h"
#include "trainer/optim/weight_ranges.h"
#include "trainer/step/activation_buffers.h"
#include "trainer/step/cell_edges.h"
#include "trainer/step/input_offloader.h"
#include "trainer/step/layer_collectives.h"
#include "trainer/step/state_checks.h"
#include "trainer/step/weight_grad_queue.h"

namespace baton {
namespace {

// Returns an uninitialized [sample_count, ...] tensor for one slot of the memory state.
at::Tensor AllocateState(const Model& model, int slot, int64_t sample_count) {
  std::vector<int64_t> shape = model.memory_spec().states[slot].shape;
  shape.insert(shape.begin(), sample_count);
  return at::empty(shape, model.weights().flat_all().master.options());
}

bool IsRecomputation(const Action& action) {
  return action.kind == ActionKind::kRecompute || action.kind == ActionKind::kRecomputeNoGrad;
}

// Executes one action list once.
//
// An example of activation recomputation: one rank, three segments, the activations of at most one
// held at a time. s1 and s2 are the states that enter segments 1 and 2; g1 and g2, their gradients.
//
//   action                activations_   gradients_   autograd_by_cell_
//   kForwardNoGrad 0      s1
//   kForwardNoGrad 1      s1 s2                                          s1 is kept
//   kForward 2            s1                          2
//   kInputGradient 2      s1             g2
//   kRecompute 1                         g2           1                  its output is discarded
//   kInputGradient 1                     g1
//   kRecompute 0                         g1           0
//   kInputGradient 0
//   kAllReduce
//
// With a recompute_interval of 2, kForwardNoGrad 1 would drop s1 (`should_drop_state`), and
// kRecompute 0 would run before kRecompute 1 and store s1 again (`should_keep_output_state`).
class ActionInterpreter {
 public:
  ActionInterpreter(const Model& model, Transport& transport, CellRunner& cell_runner,
                    const RankWorkload& workload, Trace* trace)
      : model_(model),
        transport_(transport),
        cell_runner_(cell_runner),
        workload_(workload),
        trace_(trace),
        state_specs_(model.memory_spec().states),
        options_(model.weights().flat_all().master.options()),
        activations_(transport, trace),
        gradients_(transport, trace),
        loss_(at::zeros({}, options_)),
        loss_gradient_(at::full({}, 1.0 / std::max<int64_t>(workload.label_count, 1), options_)),
        weight_grad_queue_(workload.policy.gather_capacity),
        layer_collectives_(model.weights().sharded_layers(), transport) {
    if (workload.policy.offloads_inputs) offloader_.emplace(activations_, model.device());
    const MemorySpec& memory = model.memory_spec();
    if (workload.sample_segment_count > 0 && (memory.has_loss || !memory.metric_names.empty())) {
      memory_statistics_ =
          at::zeros({MemoryStatistics::GetSumColumn(std::ssize(memory.metric_names))}, options_);
      memory_loss_gradient_ = at::full({}, 1.0 / workload.sample_segment_count, options_);
    }
    for (const Action& action : workload.actions) {
      if (action.should_defer_weight_gradient) deferring_cells_.insert(action.cell);
    }
  }

  ExecutionResult Run(const MemoryState& initial_state, RankActivity& activity) {
    has_initial_state_ = !initial_state.empty();
    for (int slot = 0; slot < std::ssize(initial_state); ++slot)
      activations_.Put(MakeStateEdge(0, 0, slot), initial_state[slot]);
    for (const Action& action : workload_.actions) {
      RunAction(action);
      activity.RecordProgress();
    }
    transport_.WaitAll();

    ExecutionResult result{.loss = loss_, .memory_statistics = memory_statistics_};
    if (workload_.partition.micro_batches.empty()) return result;
    const int segment_count = workload_.partition.micro_batches[0].segment_count();
    for (int slot = 0; slot < std::ssize(state_specs_); ++slot)
      result.state.push_back(activations_.Take(MakeStateEdge(0, segment_count, slot)));
    return result;
  }

 private:
  // The leaves and roots of a cell's autograd graph, from its forward pass to its backward pass.
  struct CellAutograd {
    std::vector<std::pair<Edge, at::Tensor>> inputs;   // Leaves whose gradient another cell needs.
    std::vector<std::pair<Edge, at::Tensor>> outputs;  // Roots whose gradient another cell gives.
    at::Tensor loss, memory_loss;
    std::shared_ptr<const WeightGradSink> sink;
  };

  void RunAction(const Action& action) {
    const Trace::Scope trace_scope(trace_, trace_ != nullptr ? ToString(action) : "");
    switch (action.kind) {
      case ActionKind::kForward:
      case ActionKind::kForwardNoGrad:
      case ActionKind::kRecompute:
      case ActionKind::kRecomputeNoGrad:
        return RunForward(action);
      case ActionKind::kInputGradient:
        return RunBackward(action);
      case ActionKind::kWeightGradient:
        return SubmitWeightGradients(action.cell);
      case ActionKind::kSendState:
        return PostSends(activations_, action);
      case ActionKind::kSendGradient:
        return PostSends(gradients_, action);
      case ActionKind::kReceiveState:
        return PostReceives(activations_, action);
      case ActionKind::kReceiveGradient:
        return PostReceives(gradients_, action);
      case ActionKind::kUnshard:
        return layer_collectives_.UnshardLayer(action.cell.layer_begin);
      case ActionKind::kReshard:
        return layer_collectives_.ReshardLayer();
      case ActionKind::kReduceScatter:
        return layer_collectives_.PostReduceScatter(action.cell.layer_begin);
      case ActionKind::kAllReduce:
        return RunGradientAllReduce();
    }
  }

  // Only training lists gather sharded weights. Evaluation does so through ShardedInference.
  void BindLayer(const Action& action) {
    if (!gathers_layers_) return;
    layer_collectives_.BindLayer(action.cell.layer_begin,
                                 /*needs_gradient=*/action.kind == ActionKind::kInputGradient);
  }

  // Runs a cell's forward pass or its recomputation.
  void RunForward(const Action& action) {
    const bool requires_grad =
        action.kind == ActionKind::kForward || action.kind == ActionKind::kRecompute;
    const at::AutoGradMode grad_mode(requires_grad);
    BindLayer(action);
    const std::vector<CellInput> inputs = ListCellInputs(action, model_);
    if (offloader_ && IsRecomputation(action)) RestoreInputs(*offloader_, action);
    // `initial_state` belongs to the caller.
    const bool owns_state = (!has_initial_state_ || action.cell.segment_index > 0) &&
                            std::ranges::none_of(inputs, [](const CellInput& input) {
                              return input.edge.kind == Edge::Kind::kMemoryState &&
                                     input.next_use != CellInput::NextUse::kNone;
                            });
    CellAutograd autograd;
    const CellOutput output =
        ComputeCell(action, TakeInputs(inputs, requires_grad, autograd), owns_state);
    if (output.loss.defined()) loss_.add_(output.loss.detach());
    autograd.loss = output.loss;
    if (memory_statistics_.defined() && output.memory_statistics.defined()) {
      memory_statistics_.add_(output.memory_statistics.detach());
      if (model_.memory_spec().has_loss)
        autograd.memory_loss = output.memory_statistics[MemoryStatistics::kLossColumn];
    }
    autograd.sink = output.sink;
    PutOutputs(action, output, autograd);
    if (requires_grad) autograd_by_cell_[action.cell] = std::move(autograd);
    if (offloader_ && !IsRecomputation(action)) OffloadInputs(*offloader_, inputs);
  }

  // Takes `inputs` from `activations_`, where those with a next use remain. Adds those that need a
  // gradient to `autograd.inputs`, as new leaves.
  CellTensors TakeInputs(std::span<const CellInput> inputs, bool requires_grad,
                         CellAutograd& autograd) {
    CellTensors tensors{.state = MemoryState(state_specs_.size())};
    for (const auto& [edge, next_use, needs_gradient] : inputs) {
      at::Tensor tensor = activations_.Take(edge, next_use != CellInput::NextUse::kNone);
      if (tensor.defined() && requires_grad && needs_gradient)
        tensor = autograd.inputs.emplace_back(edge, tensor.detach().requires_grad_()).second;
      (edge.kind == Edge::Kind::kMemoryState ? tensors.state[edge.index] : tensors.hidden_states) =
          tensor;
    }
    return tensors;
  }

  static void OffloadInputs(InputOffloader& offloader, std::span<const CellInput> inputs) {
    std::vector<Edge> saved_edges;
    for (const CellInput& input : inputs) {
      if (input.next_use == CellInput::NextUse::kRecomputation) saved_edges.push_back(input.edge);
    }
    offloader.OffloadTensors(saved_edges);
  }

  // Makes the offloaded inputs of `recomputation`, an element of the workload's actions, readable,
  // and starts to copy those of the next one.
  void RestoreInputs(InputOffloader& offloader, const Action& recomputation) const {
    const auto prefetch = [&](const Action& action) {
      offloader.PrefetchTensors(ListCellInputs(action, model_) |
                                std::views::transform(&CellInput::edge) |
                                std::ranges::to<std::vector>());
    };
    prefetch(recomputation);
    offloader.WaitForCopies();
    const std::span later_actions(&recomputation + 1, std::to_address(workload_.actions.end()));
    if (const auto next = std::ranges::find_if(later_actions, IsRecomputation);
        next != later_actions.end())
      prefetch(*next);
  }

  // Puts the cell's outputs into `activations_`, and adds those that will get a gradient to
  // `autograd.outputs`. After a recomputation, the consumers have already run.
  void PutOutputs(const Action& action, const CellOutput& output, CellAutograd& autograd) {
    const Cell& cell = action.cell;
    const bool is_first_pass = !IsRecomputation(action);
    const auto put_output = [&](const Edge& edge, const at::Tensor& tensor, bool should_store,
                                bool gets_gradient) {
      if (should_store) activations_.Put(edge, tensor);
      if (tensor.defined() && gets_gradient) autograd.outputs.emplace_back(edge, tensor);
    };
    for (int slot = 0; slot < std::ssize(output.state); ++slot) {
      put_output(MakeStateEdge(cell.micro_batch_index, cell.segment_index + 1, slot),
                 output.state[slot], is_first_pass || action.should_keep_output_state,
                 action.has_gradient_from_next && state_specs_[slot].has_gradient);
    }
    put_output(MakeHiddenStatesEdge(cell, cell.layer_end), output.hidden_states,
               is_first_pass || action.should_keep_output_hidden_states,
               /*gets_gradient=*/true);
  }

  // Reads the cell's tokens and runs the model on them.
  CellOutput ComputeCell(const Action& action, CellTensors input, bool owns_state) {
    const Cell& cell = action.cell;
    const std::vector<Segment> segments = workload_.read_segments(cell);
    // Without a memory state, memory statistics or a label, nothing depends on the cell.
    const bool has_labels = std::ranges::any_of(
        segments, [](const Segment& segment) { return !segment.labels.empty(); });
    if (state_specs_.empty() && !memory_statistics_.defined() && !has_labels) return {};
    const auto report_losses = [&](size_t segment_index, const at::Tensor& losses) {
      const at::Tensor host_losses = losses.to(at::kCPU, at::kDouble);
      workload_.on_token_losses(
          segments[segment_index],
          std::span(host_losses.const_data_ptr<double>(), host_losses.numel()));
    };
    return cell_runner_.Run(
        segments, std::move(input),
        {.layers = GetLayerRange(cell),
         .dropout_probability = workload_.dropout,
         .memory_dropout_probability = workload_.memory_dropout,
         .owns_state = owns_state,
         // The loss of a recomputed cell is counted at its kRecompute.
         .should_compute_loss = !action.is_recomputed,
         .loss_grad = loss_gradient_,
         .on_token_losses = workload_.on_token_losses ? TokenLossCallback(report_losses) : nullptr,
         .defers_weight_grads = deferring_cells_.contains(cell),
         .weight_grad_sink = [this, cell](DeferredWeightGrad job) {
           pending_jobs_by_cell_[cell].push_back(std::move(job));
         }});
  }

  // Backpropagates from the cell's losses and its outputs' gradients, puts its inputs' gradients
  // into `gradients_`, and frees its activations. Weight gradients are added now or deferred.
  void RunBackward(const Action& action) {
    auto node = autograd_by_cell_.extract(action.cell);
    CHECK(!node.empty()) << "no forward pass has saved activations for " << ToString(action);
    const CellAutograd autograd = std::move(node.mapped());
    std::vector<at::Tensor> roots, root_gradients;
    // An output has no gradient if no loss depends on it, such as the hidden states of a segment
    // without labels at a BPTT window's end. It requires none if it depends on no weight.
    const auto add_root = [&](const at::Tensor& root, const at::Tensor& gradient) {
      if (!root.defined() || !root.requires_grad() || !gradient.defined()) return;
      roots.push_back(root);
      root_gradients.push_back(gradient);
    };
    for (const auto& [edge, tensor] : autograd.outputs) add_root(tensor, gradients_.Take(edge));
    add_root(autograd.loss, loss_gradient_);
    add_root(autograd.memory_loss, memory_loss_gradient_);
    BindLayer(action);
    torch::autograd::backward(roots, root_gradients);
    for (const auto& [edge, tensor] : autograd.inputs) gradients_.Accumulate(edge, tensor.grad());
    if (!action.should_defer_weight_gradient) SubmitWeightGradients(action.cell);
  }

  void SubmitWeightGradients(const Cell& cell) {
    if (const auto jobs = pending_jobs_by_cell_.extract(cell))
      weight_grad_queue_.Submit(jobs.mapped());
  }

  // Returns an uninitialized tensor for the state at `edge`, or for its gradient.
  at::Tensor AllocateMessage(const Edge& edge) const {
    const MicroBatch& micro_batch = workload_.partition.micro_batches[edge.micro_batch_index];
    return AllocateState(model_, edge.index,
                         micro_batch.CountActiveSamples(edge.segment_index - 1));
  }

  void PostSends(ActivationBuffers& buffers, const Action& action) const {
    for (const Edge& edge : ListMessageEdges(action, model_)) {
      // The peer expects a gradient even if no loss depends on the state.
      if (action.kind == ActionKind::kSendGradient && !buffers.Contains(edge))
        buffers.Put(edge, AllocateMessage(edge).zero_());
      buffers.Send(edge, action.peer_rank);
    }
  }

  void PostReceives(ActivationBuffers& buffers, const Action& action) const {
    for (const Edge& edge : ListMessageEdges(action, model_))
      buffers.Receive(edge, AllocateMessage(edge), action.peer_rank);
  }

  // The gradient all-reduce, overlapped with the weight gradients that are still gathered or
  // deferred.
  void RunGradientAllReduce() {
    layer_collectives_.FinishReduceScatter();
    std::vector<DeferredWeightGrad> pending_jobs = weight_grad_queue_.TakeGatheredJobs();
    for (auto& [cell, jobs] : std::exchange(pending_jobs_by_cell_, {}))
      std::ranges::move(jobs, std::back_inserter(pending_jobs));
    const ParameterStore& weights = model_.weights();
    const int64_t begin =
        workload_.policy.omits_backbone_gradient ? CountLeadingBackboneElements(weights) : 0;
    AllReduceGradient(transport_, weights.flat_trainable().grad.slice(0, begin),
                      workload_.bucket_count, std::move(pending_jobs));
  }

  const Model& model_;
  Transport& transport_;
  CellRunner& cell_runner_;
  const RankWorkload& workload_;
  Trace* trace_;
  std::vector<StateSpec> state_specs_;
  at::TensorOptions options_;
  ActivationBuffers activations_, gradients_;
  at::Tensor loss_;
  at::Tensor loss_gradient_;         // 1 / label_count, which makes the summed loss a mean.
  at::Tensor memory_statistics_;     // As in ExecutionResult.
  at::Tensor memory_loss_gradient_;  // 1 / sample_segment_count, if those are defined.
  bool has_initial_state_ = false;
  bool gathers_layers_ =
      std::ranges::contains(workload_.actions, ActionKind::kUnshard, &Action::kind);
  std::map<Cell, CellAutograd> autograd_by_cell_;
  std::set<Cell> deferring_cells_;  // Those whose backward pass defers its weight gradients.
  std::map<Cell, std::vector<DeferredWeightGrad>> pending_jobs_by_cell_;
  WeightGradQueue weight_grad_queue_;
  LayerCollectives layer_collectives_;
  std::optional<InputOffloader> offloader_;
};

}  // namespace

Executor::Executor(const Model& model, Transport& transport, RankActivity& activity)
    : model_(model),
      transport_(transport),
      activity_(activity),
      cell_runner_(std::make_unique<CellRunner>(model)) {
  CheckInitialState(model);
}

ExecutionResult Executor::Run(const RankWorkload& workload, const MemoryState& initial_state,
                              Trace* trace) const try {
  CHECK(!model_.weights().is_sharded() ||
        (!workload.policy.cuda_graphs && workload.policy.gather_capacity == 0))
      << "CUDA graphs and gathered weight gradients would outlive a sharded layer's buffers: "
         "cuda_graphs="
      << workload.policy.cuda_graphs.has_value()
      << " gather_capacity=" << workload.policy.gather_capacity;
  cell_runner_->BeginRun(workload.policy);
  return ActionInterpreter(model_, transport_, *cell_runner_, workload, trace)
      .Run(initial_state, activity_);
} catch (...) {
  cell_runner_->ClearGraphs();  // A graph may be half captured.
  throw;
}

MemoryState Executor::TransferState(const MemoryState& state, int64_t sample_count, int source_rank,
                                    int destination_rank, int rank) const {
  if (source_rank == destination_rank) return state;
  ActivationBuffers buffers(transport_, /*trace=*/nullptr);
  MemoryState received_state;
  for (int slot = 0; slot < std::ssize(model_.memory_spec().states); ++slot) {
    if (rank == source_rank) {
      buffers.Put({}, state[slot]);
      buffers.Send({}, destination_rank);
    } else if (rank == destination_rank) {
      buffers.Receive({}, received_state.emplace_back(AllocateState(model_, slot, sample_count)),
                      source_rank);
    }
  }
  transport_.WaitAll();
  return received_state;
}

}  // namespace baton
