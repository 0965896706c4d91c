#include "kernels/cuda/cudnn_attention.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <expected>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "base/logging.h"
#include "kernels/cuda/cudnn_graph.h"
#include "kernels/raw/ragged_layout.h"

namespace baton::raw {

struct CudnnAttentionPlan {
  CudnnAttentionShape shape;
  CudnnGraph forward;
  std::optional<CudnnGraph> backward;
};

namespace {

using Id = CudnnTensorId;

void CheckCudaStatus(cudaError_t error) {
  CHECK(error == cudaSuccess) << "CUDA: " << cudaGetErrorString(error);
}

// The cuDNN handle and the plans of one device, with least-recently-used eviction. Eviction is safe
// for CUDA graphs: the frontend gives each a reference to the kernels that it captures.
class PlanCache {
 public:
  PlanCache() {
    const cudnnStatus_t status = cudnnCreate(&handle_);
    CHECK(status == CUDNN_STATUS_SUCCESS) << "cudnnCreate: " << cudnnGetErrorString(status);
  }

  SharedCudnnPlan FindPlan(const CudnnAttentionShape& shape) {
    // Training with every batch size up to 64 needs a few dozen plans.
    constexpr size_t kMaxEntryCount = 256;
    const std::scoped_lock lock(mutex_);
    auto entry = entries_.find(shape);
    if (entry == entries_.end()) {
      if (entries_.size() >= kMaxEntryCount) {
        entries_.erase(std::ranges::min_element(
            entries_, {}, [](const auto& item) { return item.second.last_use_index; }));
      }
      entry = entries_.emplace(shape, Entry{.plan = BuildPlan(shape)}).first;
    }
    entry->second.last_use_index = ++use_count_;
    return entry->second.plan;
  }

  void Enqueue(const CudaContext& context, const CudnnGraph& graph,
               CudnnTensorAddresses addresses) {
    const std::scoped_lock lock(mutex_);
    graph.Enqueue(handle_, context, std::move(addresses));
  }

 private:
  struct Entry {
    SharedCudnnPlan plan;  // Null if cuDNN refuses the shape.
    int64_t last_use_index = 0;
  };

  SharedCudnnPlan BuildPlan(const CudnnAttentionShape& shape) const {
    // In earlier releases, the backward pass reads out of bounds when a CUDA graph replays it.
    constexpr size_t kMinCudnnVersion = 91501;
    using Result = std::expected<CudnnGraph, std::string>;
    const Result forward = cudnnGetVersion() >= kMinCudnnVersion
                               ? CudnnGraph::Build(handle_, shape, CudnnGraph::Pass::kForward)
                               : std::unexpected("cuDNN is older than 9.15.1");
    // Also without grad mode: whether cuDNN runs must be the same in a recomputation.
    const Result backward = forward && shape.has_backward_pass
                                ? CudnnGraph::Build(handle_, shape, CudnnGraph::Pass::kBackward)
                                : forward;
    VLOG(1) << "cuDNN attention plan for " << (shape.is_ragged ? "ragged" : "dense")
            << " batch_size " << shape.batch_size << ", query_count " << shape.query_count
            << ", key_count " << shape.key_count << ": "
            << (backward ? "built" : "refused, so FlashAttention runs: " + backward.error());
    if (!backward) return nullptr;
    return std::make_shared<const CudnnAttentionPlan>(
        shape, *forward, shape.has_backward_pass ? std::optional(*backward) : std::nullopt);
  }

  std::mutex mutex_;  // Autograd runs the backward pass on another thread.
  cudnnHandle_t handle_ = nullptr;
  std::map<CudnnAttentionShape, Entry> entries_;
  int64_t use_count_ = 0;
};

PlanCache& GetPlanCache() {
  static std::mutex mutex;
  // Never destroyed, because CUDA may shut down first.
  static auto& caches_by_device = *new std::map<int, PlanCache>();
  int device = 0;
  CheckCudaStatus(cudaGetDevice(&device));
  // cuDNN calls the driver API, which needs a current context on autograd's thread too.
  CheckCudaStatus(cudaSetDevice(device));
  const std::scoped_lock lock(mutex);
  return caches_by_device[device];
}

SequenceOffsets GetSequenceOffsets(const AttentionForwardArgs& args) {
  return {args.sequence_count, args.query_offsets, args.key_offsets};
}

// Enqueues the kernel that writes the lengths, ragged offsets and dropout state, if `shape` has
// any. Returns the addresses of the forward pass's tensors.
CudnnTensorAddresses PrepareTensors(const CudaContext& context, const CudnnAttentionShape& shape,
                                    const AttentionForwardArgs& args) {
  CudnnTensorAddresses addresses = {{Id::kQ, args.qkv.q.data},
                                    {Id::kK, args.qkv.k.data},
                                    {Id::kV, args.qkv.v.data},
                                    {Id::kOut, args.out.data},
                                    {Id::kLogSumExps, args.log_sum_exps}};
  const auto allocate = [&]<typename T>(T*& pointer, int64_t id, int64_t count) {
    addresses[id] = pointer = static_cast<T*>(context.allocate_workspace(count * sizeof(T)));
  };
  RaggedLayoutArgs layout = {.sequences = GetSequenceOffsets(args),
                             .entry_count = shape.is_ragged ? shape.batch_size + 1 : 0,
                             .q_row_stride = shape.q_row_stride,
                             .kv_row_stride = shape.kv_row_stride,
                             .out_row_stride = args.out.row_stride,
                             .dropout = args.dropout};
  if (shape.is_ragged) {
    allocate(layout.query_counts, Id::kQueryCounts, layout.entry_count);
    allocate(layout.key_counts, Id::kKeyCounts, layout.entry_count);
    allocate(layout.q_offsets, Id::kQOffsets, layout.entry_count);
    allocate(layout.kv_offsets, Id::kKOffsets, layout.entry_count);
    allocate(layout.out_offsets, Id::kOutOffsets, layout.entry_count);
    addresses[Id::kVOffsets] = layout.kv_offsets;
  }
  const bool has_dropout = args.dropout.row_seeds != nullptr;
  if (has_dropout) {
    allocate(layout.dropout_seed, Id::kDropoutSeed, 1);
    allocate(layout.dropout_offset, Id::kDropoutOffset, 1);
  }
  if (shape.is_ragged || has_dropout) RunKernel(context, layout);
  return addresses;
}

}  // namespace

SharedCudnnPlan FindCudnnAttentionPlan(const CudnnAttentionShape& shape) {
  return GetPlanCache().FindPlan(shape);
}

void RunKernel(const CudaContext& context, const SharedCudnnPlan& plan,
               const AttentionForwardArgs& args) {
  const CudnnAttentionShape& shape = plan->shape;
  if (shape.is_ragged) {
    // The forward pass need not write the padding, and the backward pass loads it in whole tiles.
    CheckCudaStatus(cudaMemsetAsync(args.log_sum_exps, 0, shape.CountLogSumExps() * sizeof(float),
                                    static_cast<cudaStream_t>(context.stream)));
  }
  GetPlanCache().Enqueue(context, plan->forward, PrepareTensors(context, shape, args));
}

void RunKernel(const CudaContext& context, const SharedCudnnPlan& plan,
               const AttentionBackwardArgs& args) {
  const CudnnAttentionShape& shape = plan->shape;
  const auto& [q_grad, k_grad, v_grad] = args.qkv_grad;
  CudnnTensorAddresses addresses = PrepareTensors(context, shape, args.forward);
  addresses.insert({{Id::kOutGrad, args.out_grad.data},
                    {Id::kQGrad, q_grad.data},
                    {Id::kKGrad, k_grad.data},
                    {Id::kVGrad, v_grad.data}});
  CHECK(plan->backward.has_value()) << "the attention plan is for inference only";
  GetPlanCache().Enqueue(context, *plan->backward, std::move(addresses));
  // With a top-left mask, every key is also a query.
  if (shape.is_ragged && shape.causal_alignment != CausalAlignment::kTopLeft) {
    RunKernel(context, ZeroUnusedKeyGradsArgs{.sequences = GetSequenceOffsets(args.forward),
                                              .column_count = shape.kv_head_count * shape.head_dim,
                                              .row_stride = shape.kv_row_stride,
                                              .k_grad = k_grad.data,
                                              .v_grad = v_grad.data});
  }
}

}  // namespace baton::raw
