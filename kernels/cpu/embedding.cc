#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/embedding.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

void RunEmbeddingForward(const EmbeddingForwardArgs args, int64_t begin, int64_t end) {
  const bool has_dropout = args.dropout.row_seeds != nullptr;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t index = args.source_indices[row];
    const float* source = index >= 0 ? args.token_table + index * args.hidden_size
                                     : args.extra_embeddings + (-1 - index) * args.hidden_size;
    const DropoutSeed seed = has_dropout ? args.dropout.GetRowSeed(row) : DropoutSeed();
    const Real scale = Broadcast(index >= 0 ? args.token_scale : 1);
    ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
      Real x = Load(source + i, lane_count) * scale;
      if (args.position_table != nullptr) {
        x += Load(args.position_table + args.positions[row] * args.hidden_size + i, lane_count);
      }
      if (has_dropout) x *= GetDropoutFactor(args.dropout, seed, GetColumnIndices(i));
      Store(x, args.out + row * args.hidden_size + i, lane_count);
    });
  }
}

// Several rows can have the same token, so threads partition the tables instead of the rows. This
// call owns the table rows with index % bucket_count in [begin, end), and accumulates into them in
// input order, which is race-free and deterministic.
void RunEmbeddingBackward(const EmbeddingBackwardArgs args, int64_t bucket_count, int64_t begin,
                          int64_t end) {
  const auto get_owned_row = [&](float* table, int64_t index) BATON_LAMBDA {
    const bool is_owned =
        table != nullptr && index % bucket_count >= begin && index % bucket_count < end;
    return is_owned ? table + index * args.hidden_size : nullptr;
  };
  const bool has_dropout = args.dropout.row_seeds != nullptr;
  for (int64_t row = 0; row < args.row_count; ++row) {
    const int64_t index = args.source_indices[row];
    float* source_grad = index >= 0 ? get_owned_row(args.token_table_grad, index)
                                    : get_owned_row(args.extra_embeddings_grad, -1 - index);
    float* position_grad = args.position_table_grad != nullptr
                               ? get_owned_row(args.position_table_grad, args.positions[row])
                               : nullptr;
    if (source_grad == nullptr && position_grad == nullptr) continue;
    const DropoutSeed seed = has_dropout ? args.dropout.GetRowSeed(row) : DropoutSeed();
    const Real scale = Broadcast(index >= 0 ? args.token_scale : 1);
    ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
      Real grad = Load(args.out_grad + row * args.hidden_size + i, lane_count);
      if (has_dropout) grad *= GetDropoutFactor(args.dropout, seed, GetColumnIndices(i));
      if (source_grad != nullptr) AddTo(grad * scale, source_grad + i, lane_count);
      if (position_grad != nullptr) AddTo(grad, position_grad + i, lane_count);
    });
  }
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunEmbeddingForward);
HWY_EXPORT(RunEmbeddingBackward);

void RunKernel(const CpuContext&, const EmbeddingForwardArgs& args) {
  ParallelFor(args.row_count, args.hidden_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunEmbeddingForward), args));
}

void RunKernel(const CpuContext&, const EmbeddingBackwardArgs& args) {
  constexpr int64_t kBucketCount = 64;
  ParallelFor(kBucketCount, args.row_count * args.hidden_size / kBucketCount,
              std::bind_front(HWY_DYNAMIC_POINTER(RunEmbeddingBackward), args, kBucketCount));
}

}  // namespace baton::raw
#endif
