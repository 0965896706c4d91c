#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/associative_memory.cc"
#include <hwy/foreach_target.h>

#include <cmath>
#include <vector>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/typed_elements.h"
#include "kernels/raw/associative_memory_args.h"
#include "kernels/raw/row_groups.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

HWY_INLINE void SynchronizeLanes() {}

#define BATON_ROW_FUNCTION HWY_INLINE
#include "kernels/raw/dpfp_row.h"
// Depends on the previous file.
#include "kernels/raw/associative_memory_rows.h"
#undef BATON_ROW_FUNCTION

template <typename Args>
void RunRowKernel(const Args args, int64_t begin, int64_t end) {
  std::vector<float> scratch(args.map.GetScratchSize());
  for (int64_t row = begin; row < end; ++row) ProcessRow(args, row, scratch.data());
}

// Processes tiles [begin, end) of the batch's matrices. A tile is kDpfpExpansion rows, so a sample
// has key_dim tiles.
void RunStateUpdate(const StateUpdateArgs args, int64_t begin, int64_t end) {
  std::vector<float> factor_buffer(args.rows_per_sample * kDpfpExpansion);
  float* const factors = factor_buffer.data();
  for (int64_t tile = begin; tile < end; ++tile) {
    const int64_t sample = tile / args.key_dim;
    const int64_t first_feature = tile % args.key_dim * kDpfpExpansion;
    const int64_t first_row = sample * args.rows_per_sample;
    for (int i = 0; i < kDpfpExpansion; ++i) args.UpdateKeySum(sample, first_feature + i);
    for (int64_t row = 0; row < args.rows_per_sample; ++row) {
      const float* features =
          args.features + (first_row + row) * kDpfpExpansion * args.key_dim + first_feature;
      for (int i = 0; i < kDpfpExpansion; ++i) {
        factors[row * kDpfpExpansion + i] = features[i] * args.value_scales[first_row + row];
      }
    }
    const float* values = args.values + first_row * args.value_stride;
    ForEachVector(args.hidden_size, [&](int64_t column, auto lane_count) BATON_LAMBDA {
      Real sums[kDpfpExpansion];
      for (Real& sum : sums) sum = Broadcast(0.0F);
      for (int64_t row = 0; row < args.rows_per_sample; ++row) {
        const Real value = Load(values + row * args.value_stride + column, lane_count);
        for (int i = 0; i < kDpfpExpansion; ++i) {
          sums[i] = hn::MulAdd(Broadcast(factors[row * kDpfpExpansion + i]), value, sums[i]);
        }
      }
      for (int i = 0; i < kDpfpExpansion; ++i) {
        const int64_t index = (tile * kDpfpExpansion + i) * args.hidden_size + column;
        Store(Load(args.matrix + index, lane_count) + sums[i], args.next_matrix + index,
              lane_count);
      }
    });
  }
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {
namespace {

template <typename Args>
void LaunchRowKernel(const Args& args) {
  HWY_EXPORT_T(RowKernels, RunRowKernel<Args>);
  ParallelFor(args.map.row_count, kDpfpExpansion * args.map.key_dim,
              std::bind_front(HWY_DYNAMIC_POINTER_T(RowKernels), args));
}

}  // namespace

HWY_EXPORT(RunStateUpdate);

void RunKernel(const CpuContext&, const ReadFeaturesForwardArgs& args) { LaunchRowKernel(args); }
void RunKernel(const CpuContext&, const ReadFeaturesBackwardArgs& args) { LaunchRowKernel(args); }
void RunKernel(const CpuContext&, const WriteFeaturesForwardArgs& args) { LaunchRowKernel(args); }
void RunKernel(const CpuContext&, const WriteFeaturesBackwardArgs& args) { LaunchRowKernel(args); }

void RunKernel(const CpuContext&, const StateUpdateArgs& args) {
  ParallelFor(args.batch_size * args.key_dim, kDpfpExpansion * args.hidden_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunStateUpdate), args));
}

}  // namespace baton::raw
#endif
