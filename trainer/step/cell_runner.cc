#include "trainer/step/cell_runner.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <utility>

#include "base/random.h"
#include "kernels/ops/fused_attention.h"
#include "trainer/step/segment_bucketing.h"

namespace baton {
namespace {

// Returns the cross-entropy of each label. Works in chunks to bound the [rows, vocab_size] logits.
at::Tensor ComputeTokenLosses(const Model& model, const at::Tensor& head_input,
                              const at::Tensor& labels) {
  constexpr int64_t kChunkRows = 256;
  std::vector<at::Tensor> losses;
  for (int64_t begin = 0; begin < head_input.size(0); begin += kChunkRows) {
    const at::Tensor logits = model.ComputeLogits(head_input.slice(0, begin, begin + kChunkRows));
    losses.push_back(-logits.log_softmax(1, model.weights().flat_all().master.scalar_type())
                          .gather(1, labels.slice(0, begin, begin + kChunkRows).unsqueeze(1)));
  }
  return at::cat(losses).flatten();
}

// Runs the output head on the rows with a label. It is never captured: it has few kernels, and its
// logits would enlarge every graph's memory.
at::Tensor ComputeCellLoss(const Model& model, std::span<const PackedBatch> batches,
                           const Tensors& head_inputs, const CellOptions& options,
                           bool omits_backbone_gradient) {
  if (!options.should_compute_loss) return {};
  Tensors labeled_inputs, labels;
  for (size_t i = 0; i < batches.size(); ++i) {
    if (!head_inputs[i].defined() || batches[i].labels.numel() == 0) continue;
    const at::Tensor labeled_input = SelectRows(head_inputs[i], batches[i].labeled_indices);
    if (options.on_token_losses) {
      options.on_token_losses(i, ComputeTokenLosses(model, labeled_input, batches[i].labels));
    } else {
      labeled_inputs.push_back(labeled_input);
      labels.push_back(batches[i].labels);
    }
  }
  if (labels.empty()) return {};
  const auto concatenate = [](const Tensors& x) { return x.size() == 1 ? x[0] : at::cat(x); };
  return model.ComputeLoss(concatenate(labeled_inputs), concatenate(labels), options.loss_grad,
                           omits_backbone_gradient);
}

// Sums the first sample_counts[i] rows of each statistics[i], which leaves out a bucket's padding
// sample. Returns undefined if the memory has no statistics.
at::Tensor SumMemoryStatistics(const Tensors& statistics, std::span<const int64_t> sample_counts) {
  Tensors rows;
  for (size_t i = 0; i < statistics.size(); ++i) {
    if (statistics[i].defined()) rows.push_back(statistics[i].narrow(0, 0, sample_counts[i]));
  }
  return rows.empty() ? at::Tensor() : at::cat(rows).sum(0);
}

// Returns `pattern` with its defined tensors replaced by `values`, in order.
Tensors ReplaceDefined(Tensors pattern, const Tensors& values) {
  auto value = values.begin();
  for (at::Tensor& tensor : pattern) {
    if (tensor.defined()) tensor = *value++;
  }
  return pattern;
}

// Returns `output` with an autograd node that replays the backward graph of `lease`, and that
// occupies its slot for as long as the node or one of its weight-gradient jobs exists.
CellTensors AttachBackwardGraph(const Model& model, const CudaGraphCache::Lease& lease,
                                const CellTensors& input, const CellTensors& output,
                                const WeightGradSink& weight_grad_sink) {
  const Tensors outputs = output.ToList();
  Tensors defined_outputs, pattern;
  for (const at::Tensor& tensor : outputs) {
    if (tensor.defined()) defined_outputs.push_back(tensor);
    // Not the output itself, which would keep the node alive.
    pattern.push_back(tensor.defined() ? model.weights().flat_all().master : tensor);
  }
  const size_t state_count = output.state.size();
  auto compute_grads = [=](const Tensors& /*saved*/, const Tensors& grads) {
    auto [input_grads, jobs] =
        lease.graph.Backward(CellTensors::FromList(ReplaceDefined(pattern, grads), state_count));
    for (DeferredWeightGrad& job : jobs) {
      job.memory_owner = lease.slot;
      weight_grad_sink(std::move(job));
    }
    return input_grads.ToList();
  };
  const Tensors attached_outputs =
      AttachBackward(defined_outputs, {.name = "captured backward",
                                       .inputs = input.ToList(),
                                       .masters = {model.weights().flat_trainable().master},
                                       .compute_grads = compute_grads});
  return CellTensors::FromList(ReplaceDefined(outputs, attached_outputs), state_count);
}

}  // namespace

void CellRunner::BeginRun(const ExecutionPolicy& policy) {
  policy_ = policy;
  if (!policy.cuda_graphs) return;
  if (!graph_cache_ || graph_limits_ != *policy.cuda_graphs) {
    graph_limits_ = *policy.cuda_graphs;
    graph_cache_.emplace(model_, streams_, graph_limits_);
  }
  graph_cache_->EvictGraphs();
}

void CellRunner::SeedDropout(const CellSignature& signature,
                             std::span<const PackedBatch> batches) const {
  if (signature.dropout_probability == 0) return;
  SeedAttentionDropout(model_.device(),
                       DeriveSeed(batches[0].batch_dropout_seed, signature.layer_begin));
}

CellTensors CellRunner::RunCaptured(CudaGraphCache& cache, const CellSignature& signature,
                                    std::span<const PackedBatch> batches, const CellTensors& input,
                                    const WeightGradSink& weight_grad_sink) {
  model_.weights().RefreshPreparedWeights();
  if (cache.MarkAsWarm(signature)) {
    SeedDropout(signature, batches);
    CellTensors output = CellGraph(model_, streams_, signature, batches).WarmUp(batches, input);
    // The warm-up has the same kernels as a replay, and a shape may never occur again.
    if (!signature.requires_grad) return output;
  }
  const CudaGraphCache::Lease lease = cache.Acquire(signature, batches);
  SeedDropout(signature, batches);
  CellTensors output = lease.graph.Forward(batches, input, lease.forward_pool, lease.backward_pool);
  if (!signature.requires_grad) return output;
  return AttachBackwardGraph(model_, lease, input, output, weight_grad_sink);
}

CellOutput CellRunner::Run(std::vector<Segment> segments, CellTensors input,
                           const CellOptions& options) {
  CudaGraphCache* cache = policy_.cuda_graphs && graph_cache_ ? &*graph_cache_ : nullptr;
  std::vector<int64_t> sample_counts;
  sample_counts.reserve(segments.size());
  for (const Segment& segment : segments) sample_counts.push_back(std::ssize(segment.chunks));
  if (cache != nullptr) {
    const bool pads_scored_rows = model_.spec().backbone.head_kind() == HeadKind::kLanguageModel;
    for (Segment& segment : segments)
      segment = PadToBucket(std::move(segment), model_.spec().segment_length, pads_scored_rows);
    // New samples get their state outside the graph, so that it serves any number of them.
    input.state = model_.AppendInitialState(
        std::move(input.state), std::exchange(segments[0].new_sample_count, 0), options.layers);
  }

  const bool requires_grad = at::GradMode::is_enabled();
  CellSignature signature{.layer_begin = options.layers.begin,
                          .layer_end = options.layers.end,
                          .dropout_probability = options.dropout_probability,
                          .memory_dropout_probability = options.memory_dropout_probability,
                          .batches_diagonals = policy_.batches_diagonals,
                          .requires_grad = requires_grad,
                          .defers_weight_grads = requires_grad && options.defers_weight_grads,
                          .gather_capacity = policy_.gather_capacity,
                          .omits_backbone_gradient = policy_.omits_backbone_gradient};
  for (size_t slot = 0; slot < input.state.size(); ++slot) {
    // A learned initial state has a gradient even if none passes between segments.
    signature.state_requires_grad.push_back(
        (requires_grad && model_.memory_spec().states[slot].has_gradient) ||
        IsGradRequired({input.state[slot]}));
  }
  const auto sink = std::make_shared<const WeightGradSink>(
      [this, signature, sink = options.weight_grad_sink](DeferredWeightGrad job) {
        if (signature.ShouldOmitJob(job, model_)) return;
        if (!signature.ShouldReturnJob(job)) return RunWeightGrad(job);
        sink(std::move(job));
      });
  std::vector<PackedBatch> batches;
  for (const Segment& segment : segments) {
    batches.push_back(model_.PackSegment(segment));
    if (cache != nullptr) signature.batch_shapes.push_back(batches.back().GetShape());
  }

  CellTensors output;
  if (cache != nullptr) {
    output = RunCaptured(*cache, signature, batches, input, options.weight_grad_sink);
  } else {
    SeedDropout(signature, batches);
    output = RunCell(model_, batches, options.layers, input,
                     {.dropout_probability = options.dropout_probability,
                      .memory_dropout_probability = options.memory_dropout_probability,
                      .deferred_weight_gradients = sink.get(),
                      .owns_state = options.owns_state},
                     policy_.batches_diagonals);
  }
  for (at::Tensor& slot : output.state) {  // Drops the padding sample.
    if (slot.defined() && slot.size(0) > sample_counts.back())
      slot = slot.narrow(0, 0, sample_counts.back());
  }
  return {std::move(output.state), output.hidden_states,
          ComputeCellLoss(model_, batches, output.head_inputs, options,
                          policy_.omits_backbone_gradient),
          options.should_compute_loss ? SumMemoryStatistics(output.memory_statistics, sample_counts)
                                      : at::Tensor(),
          sink};
}

}  // namespace baton
