#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/add_norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"
#include "kernels/raw/row_groups.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

// Stores `row` of the sum in `sum_row` if there is a sublayer output, and returns the sum of the
// row's elements.
template <typename SublayerType>
HWY_INLINE float AddResidualRow(const AddNormForwardArgs& args, int64_t row, float* sum_row) {
  const int64_t row_offset = row * args.hidden_size;
  const auto* sublayer_output = static_cast<const SublayerType*>(args.sublayer_output);
  const bool has_dropout = args.dropout.row_seeds != nullptr;
  const DropoutSeed seed = has_dropout ? args.dropout.GetRowSeed(row) : DropoutSeed();
  const float* bias =
      GetGroupVector(args.sublayer_bias, args.sublayer_bias_stride, args.rows_per_group, row);
  Real total = Broadcast(0);
  ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    Real sum =
        args.residual != nullptr ? Load(args.residual + row_offset + i, lane_count) : Broadcast(0);
    if (sublayer_output != nullptr) {
      Real addend = Load(sublayer_output + row_offset + i, lane_count);
      if (bias != nullptr) addend += Load(bias + i, lane_count);
      if (has_dropout) addend *= GetDropoutFactor(args.dropout, seed, GetColumnIndices(i));
      sum += addend;
      Store(sum, sum_row + i, lane_count);
    }
    total += sum;
  });
  return SumLanes(total);
}

// Applies LayerNorm to `row`, or RMSNorm if the caller passes row_mean = 0.
template <typename NormedType>
HWY_INLINE void NormalizeRow(const AddNormForwardArgs& args, int64_t row, const float* sum_row,
                             float row_mean) {
  const int64_t row_offset = row * args.hidden_size;
  const float* sum = args.sublayer_output != nullptr ? sum_row : args.residual + row_offset;
  const Real mean = Broadcast(row_mean);
  Real square_sum = Broadcast(0);
  ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    const Real centered = FillTail(Load(sum + i, lane_count) - mean, lane_count, Broadcast(0));
    square_sum += centered * centered;
  });
  const Real rstd = ComputeRstd(Broadcast(SumLanes(square_sum) / args.hidden_size), args.epsilon);
  auto* saved_standardized = static_cast<NormedType*>(args.standardized);
  if (saved_standardized != nullptr) args.rstd[row] = hn::GetLane(rstd);
  const float* weights = GetGroupVector(args.weight, args.weight_stride, args.rows_per_group, row);
  const Real weight_offset = Broadcast(args.weight_offset);
  const float* biases = GetGroupVector(args.bias, args.bias_stride, args.rows_per_group, row);
  ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    const Real standardized = Standardize(Load(sum + i, lane_count), mean, rstd);
    if (saved_standardized != nullptr) {
      Store(standardized, saved_standardized + row_offset + i, lane_count);
    }
    const Real bias = biases != nullptr ? Load(biases + i, lane_count) : Broadcast(0);
    Store(standardized * (Load(weights + i, lane_count) + weight_offset) + bias,
          static_cast<NormedType*>(args.normed) + row_offset + i, lane_count);
  });
}

void RunAddNormForward(const AddNormForwardArgs args, int64_t begin, int64_t end) {
  // Each pass over a row depends on the previous pass's reduction. Processing a group of rows per
  // pass lets the CPU overlap those latencies.
  constexpr int64_t kGroupRowCount = 4;
  // Without a residual, a group's sums stay in this buffer, and so in the cache.
  std::vector<float> buffer(args.residual == nullptr ? kGroupRowCount * args.hidden_size : 0);
  const int64_t sum_stride = args.sublayer_output != nullptr ? args.hidden_size : 0;
  for (int64_t first_row = begin; first_row < end; first_row += kGroupRowCount) {
    const int64_t group_size = HWY_MIN(kGroupRowCount, end - first_row);
    float totals[kGroupRowCount];
    float* sums = args.sum != nullptr ? args.sum + first_row * args.hidden_size : buffer.data();
    DispatchDataType(args.sublayer_type, [&]<typename T>(T) BATON_LAMBDA {
      for (int64_t i = 0; i < group_size; ++i) {
        totals[i] = AddResidualRow<T>(args, first_row + i, sums + i * sum_stride);
      }
    });
    if (args.weight == nullptr) continue;
    DispatchDataType(args.normed_type, [&]<typename T>(T) BATON_LAMBDA {
      for (int64_t i = 0; i < group_size; ++i) {
        NormalizeRow<T>(args, first_row + i, sums + i * sum_stride,
                        args.is_rms_norm ? 0 : totals[i] / args.hidden_size);
      }
    });
  }
}

// `partial_sums` [3, hidden_size] accumulates the gradients of weight, bias and sublayer_bias.
template <typename NormedType, typename SublayerType>
HWY_INLINE void ComputeRowGrad(const AddNormBackwardArgs& args, int64_t row, float* partial_sums) {
  const int64_t row_offset = row * args.hidden_size;
  const auto* normed_grad = static_cast<const NormedType*>(args.normed_grad);
  const auto* standardized = static_cast<const NormedType*>(args.standardized);
  const auto load_weight = [&](int64_t i, auto lane_count) BATON_LAMBDA {
    return Load(args.weight + i, lane_count) + Broadcast(args.weight_offset);
  };
  Real mean_grad = Broadcast(0);
  Real mean_product = Broadcast(0);
  Real rstd = Broadcast(0);
  if (normed_grad != nullptr) {
    ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
      const Real grad = Load(normed_grad + row_offset + i, lane_count);
      const Real product = grad * Load(standardized + row_offset + i, lane_count);
      const Real weight = load_weight(i, lane_count);
      AddTo(product, partial_sums + i, lane_count);
      AddTo(grad, partial_sums + args.hidden_size + i, lane_count);
      mean_grad += grad * weight;
      mean_product += product * weight;
    });
    mean_grad = Broadcast(args.is_rms_norm ? 0 : SumLanes(mean_grad) / args.hidden_size);
    mean_product = Broadcast(SumLanes(mean_product) / args.hidden_size);
    rstd = Broadcast(args.rstd[row]);
  }
  const bool has_dropout = args.dropout.row_seeds != nullptr;
  const DropoutSeed seed = has_dropout ? args.dropout.GetRowSeed(row) : DropoutSeed();
  ForEachVector(args.hidden_size, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    Real grad =
        args.sum_grad != nullptr ? Load(args.sum_grad + row_offset + i, lane_count) : Broadcast(0);
    if (normed_grad != nullptr) {
      grad += ComputeStandardizeGrad(
          Load(normed_grad + row_offset + i, lane_count) * load_weight(i, lane_count),
          Load(standardized + row_offset + i, lane_count), mean_grad, mean_product, rstd);
    }
    if (args.residual_grad != nullptr) Store(grad, args.residual_grad + row_offset + i, lane_count);
    if (args.sublayer_grad == nullptr) return;
    if (has_dropout) grad *= GetDropoutFactor(args.dropout, seed, GetColumnIndices(i));
    Store(grad, static_cast<SublayerType*>(args.sublayer_grad) + row_offset + i, lane_count);
    AddTo(grad, partial_sums + 2 * args.hidden_size + i, lane_count);
  });
}

void RunAddNormBackward(const AddNormBackwardArgs args, int64_t begin, int64_t end,
                        float* partial_sums) {
  DispatchDataType(args.normed_type, [&]<typename NormedType>(NormedType) BATON_LAMBDA {
    DispatchDataType(args.sublayer_type, [&]<typename SublayerType>(SublayerType) BATON_LAMBDA {
      for (int64_t row = begin; row < end; ++row) {
        ComputeRowGrad<NormedType, SublayerType>(args, row, partial_sums);
      }
    });
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunAddNormForward);
HWY_EXPORT(RunAddNormBackward);

void RunKernel(const CpuContext&, const AddNormForwardArgs& args) {
  ParallelFor(args.row_count, args.hidden_size,
              std::bind_front(HWY_DYNAMIC_POINTER(RunAddNormForward), args));
}

void RunKernel(const CpuContext&, const AddNormBackwardArgs& args) {
  ParallelForWithColumnSums(args.row_count, args.hidden_size,
                            {args.weight_grad, args.bias_grad, args.sublayer_bias_grad},
                            std::bind_front(HWY_DYNAMIC_POINTER(RunAddNormBackward), args));
}

}  // namespace baton::raw
#endif
