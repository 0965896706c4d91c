#include "trainer/step/cell_graph.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/autograd.h>

#include <ranges>
#include <utility>

#include "kernels/runtime/copy_tensors.h"
#include "trainer/optim/weight_ranges.h"
#include "trainer/step/weight_grad_queue.h"

namespace baton {
namespace {

constexpr size_t kTensorsPerJob = 4;

Tensors ListForwardInputs(std::span<const PackedBatch> batches, const CellTensors& input) {
  Tensors tensors(std::from_range, batches | std::views::transform(&PackedBatch::buffer));
  tensors.append_range(input.ToList());
  return tensors;
}

// Returns outputs[i] where roots[i] requires a gradient, and undefined tensors elsewhere.
Tensors SelectDifferentiable(Tensors outputs, const Tensors& roots) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!roots[i].defined() || !roots[i].requires_grad()) outputs[i].reset();
  }
  return outputs;
}

}  // namespace

bool CellSignature::ShouldOmitJob(const DeferredWeightGrad& job, const Model& model) const {
  return omits_backbone_gradient && IsBackboneWeightGrad(job, model.weights());
}

bool CellSignature::ShouldReturnJob(const DeferredWeightGrad& job) const {
  return defers_weight_grads || ShouldGather(job, gather_capacity);
}

CellGraph::CellGraph(const Model& model, const StreamPool& streams, CellSignature signature,
                     std::span<const PackedBatch> batches)
    : model_(model),
      streams_(streams),
      signature_(std::move(signature)),
      batches_(std::from_range, batches),
      state_count_(model.memory_spec().states.size()),
      weight_grad_sink_([this](DeferredWeightGrad job) {
        if (signature_.ShouldOmitJob(job, model_)) return;
        if (signature_.ShouldReturnJob(job)) return returned_jobs_.push_back(std::move(job));
        if (batches_.size() > 1) return RunWeightGrad(job);  // Each layer has its own stream.
        // A small cell's kernels leave multiprocessors idle, which a second stream can use.
        streams_.WaitForStream(0, StreamPool::kMainStream);
        streams_.RunOnStream(0, [&] { RunWeightGrad(job); });
        cross_stream_tensors_.insert(cross_stream_tensors_.end(),
                                     {job.out_grad, job.x, job.out_grad_scale, job.x_scale});
      }) {}

Tensors CellGraph::RunForward(const Tensors& tensors) {
  const at::AutoGradMode grad_mode(signature_.requires_grad);
  std::vector<PackedBatch> batches;
  batches.reserve(batches_.size());
  for (size_t i = 0; i < batches_.size(); ++i) batches.push_back(batches_[i].Rebind(tensors[i]));
  Tensors leaves(tensors.begin() + std::ssize(batches), tensors.end());
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i].defined()) continue;
    leaves[i] = leaves[i].detach().requires_grad_(
        i < state_count_ ? signature_.state_requires_grad[i] : signature_.requires_grad);
  }
  const CellTensors input = CellTensors::FromList(leaves, state_count_);
  const ForwardOptions options{.dropout_probability = signature_.dropout_probability,
                               .memory_dropout_probability = signature_.memory_dropout_probability,
                               .deferred_weight_gradients = &weight_grad_sink_};
  Tensors cross_stream_tensors;
  Tensors outputs =
      (batches.size() > 1 && !signature_.batches_diagonals
           ? RunCellWavefront(model_, batches, input.state, options, streams_, cross_stream_tensors)
           : RunCell(model_, batches, {signature_.layer_begin, signature_.layer_end}, input,
                     options, signature_.batches_diagonals))
          .ToList();
  if (signature_.requires_grad) {
    leaves_ = std::move(leaves);
    roots_ = outputs;
    cross_stream_tensors_ = std::move(cross_stream_tensors);
  }
  return outputs;
}

Tensors CellGraph::RunBackward(const Tensors& output_grads) {
  Tensors roots, root_grads;
  for (size_t i = 0; i < output_grads.size(); ++i) {
    if (!output_grads[i].defined()) continue;
    roots.push_back(roots_[i]);
    root_grads.push_back(output_grads[i]);
  }
  roots_.clear();
  streams_.ForkAndJoin([&] { torch::autograd::backward(roots, root_grads); });
  cross_stream_tensors_.clear();

  Tensors results;
  for (const at::Tensor& leaf : std::exchange(leaves_, {}))
    results.push_back(leaf.defined() ? leaf.grad() : leaf);
  job_grad_buffers_.clear();
  for (const DeferredWeightGrad& job : std::exchange(returned_jobs_, {})) {
    job_grad_buffers_.push_back(job.grad_buffer);
    results.insert(results.end(), {job.out_grad, job.x, job.out_grad_scale, job.x_scale});
  }
  return results;
}

CellTensors CellGraph::WarmUp(std::span<const PackedBatch> batches, const CellTensors& input) {
  // Fresh copies have the graph's strides and alignment, by which libraries select kernels.
  const Tensors outputs = RunForward(CloneTensors(ListForwardInputs(batches, input)));
  if (signature_.requires_grad) {
    const Tensors zeros = AllocateLike(SelectDifferentiable(outputs, roots_));
    CopyTensors(zeros, Tensors(zeros.size()));
    RunBackward(zeros);
  }
  return CellTensors::FromList(outputs, state_count_);
}

CellTensors CellGraph::Forward(std::span<const PackedBatch> batches, const CellTensors& input,
                               GraphMemoryPool& forward_pool, GraphMemoryPool& backward_pool) {
  RECORD_USER_SCOPE("captured forward");
  const Tensors inputs = ListForwardInputs(batches, input);
  if (!forward_graph_) {
    forward_graph_.emplace(forward_pool, inputs,
                           [this](const Tensors& tensors) { return RunForward(tensors); });
  }
  const Tensors outputs = CloneTensors(forward_graph_->Replay(inputs));
  if (signature_.requires_grad && !backward_graph_) {
    backward_graph_.emplace(backward_pool, SelectDifferentiable(outputs, roots_),
                            [this](const Tensors& tensors) { return RunBackward(tensors); });
  }
  return CellTensors::FromList(outputs, state_count_);
}

CellGraph::Gradients CellGraph::Backward(const CellTensors& output_grads) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): Forward() has captured it.
  const Tensors results = backward_graph_->Replay(output_grads.ToList());
  auto operands = results.begin() + static_cast<int64_t>(state_count_) + 1;
  Gradients gradients{
      CellTensors::FromList(CloneTensors({results.begin(), operands}), state_count_)};
  for (const at::Tensor& grad_buffer : job_grad_buffers_) {
    gradients.jobs.push_back({grad_buffer, operands[0], operands[1], operands[2], operands[3]});
    operands += kTensorsPerJob;
  }
  return gradients;
}

}  // namespace baton
