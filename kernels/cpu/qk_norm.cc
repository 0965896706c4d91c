#include <algorithm>

#include "kernels/raw/qk_norm_args.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/qk_norm.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/parallel_for.h"
#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

// Calls store(vector, column, lane_count) for each vector of one rotated head of `row`, whose
// unrotated vectors are load(column, lane_count). `sign` multiplies the angles.
template <typename LoadVector, typename StoreVector>
HWY_INLINE void RotateHead(const RotaryArgs& args, int64_t row, float sign, const LoadVector& load,
                           const StoreVector& store) {
  const int64_t pair_count = args.pair_count;
  const float* cos_sin = args.cos_sin_table + args.positions[row] * 2 * pair_count;
  ForEachVector(pair_count, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    const RotatedPair rotated = RotatePair(
        load(i, lane_count), load(pair_count + i, lane_count), Load(cos_sin + i, lane_count),
        Load(cos_sin + pair_count + i, lane_count) * Broadcast(sign));
    store(rotated.first, i, lane_count);
    store(rotated.second, pair_count + i, lane_count);
  });
  ForEachVector(args.head_dim - 2 * pair_count, [&](int64_t i, auto lane_count) BATON_LAMBDA {
    store(load(2 * pair_count + i, lane_count), 2 * pair_count + i, lane_count);
  });
}

// One head of the input. `index` is row * head_count + head.
template <typename T>
class InputHead {
 public:
  HWY_INLINE InputHead(const QkNormForwardArgs& args, int64_t index)
      : row(index / args.rotary.head_count),
        head(index % args.rotary.head_count),
        offset(row * args.rotary.column_count + head * args.rotary.head_dim),
        x_(static_cast<const T*>(args.rotary.x) + offset),
        norm_(args.GetNorm(row, head)) {
    Real square_sum = Broadcast(0);
    ForEachVector(args.rotary.head_dim, [&](int64_t i, auto lane_count) BATON_LAMBDA {
      const Real x = Load(x_ + i, lane_count);
      square_sum += x * x;
    });
    rstd = ComputeRstd(Broadcast(SumLanes(square_sum) / args.rotary.head_dim), norm_.epsilon);
  }

  HWY_INLINE Real LoadStandardized(int64_t column, auto lane_count) const {
    return Load(x_ + column, lane_count) * rstd;
  }
  HWY_INLINE Real LoadWeight(int64_t column, auto lane_count) const {
    return Load(norm_.weight + column, lane_count) + Broadcast(norm_.weight_offset);
  }

  int64_t row, head;
  int64_t offset;  // Of the head's first element in x.
  Real rstd;

 private:
  const T* x_;
  HeadNorm norm_;
};

// If `head` is the last rotated head of its row, copies the row's remaining columns. `source` and
// `destination` point to that head.
template <typename T>
HWY_INLINE void CopyTrailingColumns(const RotaryArgs& args, int64_t head, const T* source,
                                    T* destination) {
  if (head + 1 < args.head_count) return;
  std::copy_n(source + args.head_dim, args.column_count - args.head_count * args.head_dim,
              destination + args.head_dim);
}

// Processes the heads with indices [begin, end).
void RunQkNormForward(const QkNormForwardArgs args, int64_t begin, int64_t end) {
  DispatchDataType(args.rotary.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t index = begin; index < end; ++index) {
      const InputHead<T> input(args, index);
      T* out = static_cast<T*>(args.rotary.out) + input.offset;
      RotateHead(
          args.rotary, input.row, /*sign=*/1,
          [&](int64_t i, auto lane_count) BATON_LAMBDA {
            return input.LoadStandardized(i, lane_count) * input.LoadWeight(i, lane_count);
          },
          [&](Real x, int64_t i, auto lane_count) BATON_LAMBDA { Store(x, out + i, lane_count); });
      CopyTrailingColumns(args.rotary, input.head,
                          static_cast<const T*>(args.rotary.x) + input.offset, out);
    }
  });
}

// `partial_sums` [2, head_dim] accumulates the gradients of the query weight and the key weight.
void RunQkNormBackward(const QkNormBackwardArgs args, int64_t begin, int64_t end,
                       float* partial_sums) {
  const RotaryArgs& rotary = args.forward.rotary;
  const bool has_weight_grad = args.query_weight_grad != nullptr || args.key_weight_grad != nullptr;
  DispatchDataType(rotary.type, [&]<typename T>(T) BATON_LAMBDA {
    for (int64_t index = begin; index < end; ++index) {
      const InputHead<T> input(args.forward, index);
      const T* out_grad = static_cast<const T*>(args.out_grad) + input.offset;
      T* x_grad = static_cast<T*>(args.x_grad) + input.offset;
      float* weight_grad =
          partial_sums + (input.head < args.forward.query_head_count ? 0 : rotary.head_dim);
      const auto load_grad = [&](int64_t i, auto lane_count)
                                 BATON_LAMBDA { return Load(out_grad + i, lane_count); };
      Real product_sum = Broadcast(0);
      RotateHead(rotary, input.row, /*sign=*/-1, load_grad,
                 [&](Real grad, int64_t i, auto lane_count) BATON_LAMBDA {
                   const Real product = grad * input.LoadStandardized(i, lane_count);
                   if (has_weight_grad) AddTo(product, weight_grad + i, lane_count);
                   product_sum += product * input.LoadWeight(i, lane_count);
                 });
      const Real mean_product = Broadcast(SumLanes(product_sum) / rotary.head_dim);
      RotateHead(rotary, input.row, /*sign=*/-1, load_grad,
                 [&](Real grad, int64_t i, auto lane_count) BATON_LAMBDA {
                   Store(ComputeStandardizeGrad(grad * input.LoadWeight(i, lane_count),
                                                input.LoadStandardized(i, lane_count), Broadcast(0),
                                                mean_product, input.rstd),
                         x_grad + i, lane_count);
                 });
      CopyTrailingColumns(rotary, input.head, out_grad, x_grad);
    }
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {

HWY_EXPORT(RunQkNormForward);
HWY_EXPORT(RunQkNormBackward);

void RunKernel(const CpuContext&, const QkNormForwardArgs& args) {
  ParallelFor(args.rotary.row_count * args.rotary.head_count, args.rotary.head_dim,
              std::bind_front(HWY_DYNAMIC_POINTER(RunQkNormForward), args));
}

void RunKernel(const CpuContext&, const QkNormBackwardArgs& args) {
  const RotaryArgs& rotary = args.forward.rotary;
  ParallelForWithColumnSums(rotary.row_count * rotary.head_count, rotary.head_dim,
                            {args.query_weight_grad, args.key_weight_grad},
                            std::bind_front(HWY_DYNAMIC_POINTER(RunQkNormBackward), args));
}

}  // namespace baton::raw
#endif
