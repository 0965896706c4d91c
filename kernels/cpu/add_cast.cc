#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/add_cast.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/typed_elements.h"
#include "kernels/raw/add_cast_args.h"
#include "kernels/raw/row_groups.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

HWY_INLINE DropoutSeed GetSeedOrZero(const DropoutArgs& dropout, int64_t row) {
  return dropout.row_seeds != nullptr ? dropout.GetRowSeed(row) : DropoutSeed();
}

HWY_INLINE Real ApplyDropout(Real x, const DropoutArgs& dropout, DropoutSeed seed, int64_t column) {
  if (dropout.row_seeds == nullptr) return x;
  return x * GetDropoutFactor(dropout, seed, GetColumnIndices(column));
}

// Processes rows [begin, end).
void RunAddCastForward(const AddCastForwardArgs args, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    const DropoutSeed seed = GetSeedOrZero(args.dropout, row);
    const int64_t suffix_row = args.suffix != nullptr ? args.suffix_rows.FindRow(row) : -1;
    const float* bias =
        GetGroupVector(args.sublayer_bias, args.sublayer_bias_stride, args.rows_per_group, row);
    ForEachVector(args.hidden_size, [&](int64_t column, auto lane_count) BATON_LAMBDA {
      const int64_t index = row * args.hidden_size + column;
      Real sum = Load(args.residual + index, lane_count);
      if (args.sublayer_output != nullptr) {
        Real output = LoadElements(args.sublayer_output, index, lane_count, args.type);
        if (bias != nullptr) output = output + Load(bias + column, lane_count);
        sum = sum + ApplyDropout(output, args.dropout, seed, column);
        Store(sum, args.sum + index, lane_count);
      }
      if (args.copy != nullptr) StoreElements(sum, args.copy, index, lane_count, args.type);
      if (suffix_row >= 0) {
        StoreElements(sum, args.suffix, suffix_row * args.hidden_size + column, lane_count,
                      args.type);
      }
    });
  }
}

// Processes rows [begin, end), and accumulates their bias gradient into `bias_grad`.
void RunAddCastBackward(const AddCastBackwardArgs args, int64_t begin, int64_t end,
                        float* bias_grad) {
  for (int64_t row = begin; row < end; ++row) {
    const DropoutSeed seed = GetSeedOrZero(args.dropout, row);
    const int64_t suffix_row = args.suffix_grad != nullptr ? args.suffix_rows.FindRow(row) : -1;
    ForEachVector(args.hidden_size, [&](int64_t column, auto lane_count) BATON_LAMBDA {
      const int64_t index = row * args.hidden_size + column;
      Real grad =
          args.sum_grad != nullptr ? Load(args.sum_grad + index, lane_count) : Broadcast(0.0F);
      if (args.copy_grad != nullptr) {
        grad = grad + LoadElements(args.copy_grad, index, lane_count, args.type);
      }
      if (suffix_row >= 0) {
        grad = grad + LoadElements(args.suffix_grad, suffix_row * args.hidden_size + column,
                                   lane_count, args.type);
      }
      Store(grad, args.residual_grad + index, lane_count);
      if (args.sublayer_grad == nullptr) return;
      grad = ApplyDropout(grad, args.dropout, seed, column);
      StoreElements(grad, args.sublayer_grad, index, lane_count, args.type);
      if (args.sublayer_bias_grad != nullptr) AddTo(grad, bias_grad + column, lane_count);
    });
  }
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunAddCastForward);
HWY_EXPORT(RunAddCastBackward);

void RunKernel(const CpuContext&, const AddCastForwardArgs& args) {
  ParallelFor(args.row_count, args.hidden_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunAddCastForward), args));
}

void RunKernel(const CpuContext&, const AddCastBackwardArgs& args) {
  ParallelForWithColumnSums(args.row_count, args.hidden_size, {args.sublayer_bias_grad},
                            std::bind_front(HWY_DYNAMIC_POINTER(RunAddCastBackward), args));
}

}  // namespace baton::raw
#endif
