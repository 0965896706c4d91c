#include <cfloat>

#include "kernels/cuda/launch.cuh"

namespace baton::raw {
namespace {

struct Maximum {
  __device__ float operator()(float x, float y) const { return fmaxf(x, y); }
};

// The running maximum and sum of exp(x - max), as in online softmax, so that a row is read only
// once.
struct OnlineLogSumExp {
  float max = -FLT_MAX;
  float sum = 0;

  __device__ void RescaleToMax(float new_max) {
    sum *= scalar::Exp(max - new_max);
    max = new_max;
  }

  template <int kWidth>
  __device__ void AddLogits(const PackedVector<kWidth>& x) {
    float largest = max;
    for (int i = 0; i < kWidth; ++i) largest = fmaxf(largest, x[i]);
    RescaleToMax(largest);
    for (int i = 0; i < kWidth; ++i) sum += scalar::Exp(x[i] - max);
  }
};

// One thread block per row.
template <int kWidth>
__global__ void __launch_bounds__(kThreadsPerBlock) ForwardKernel(CrossEntropyForwardArgs args) {
  const int64_t row = blockIdx.x;
  const float* logits = args.logits + row * args.row_stride;
  const int64_t vectorized_size = args.vocab_size / kWidth * kWidth;
  OnlineLogSumExp accumulator;
  for (int64_t column = threadIdx.x * kWidth; column < vectorized_size;
       column += kThreadsPerBlock * kWidth) {
    accumulator.AddLogits(Load<kWidth>(logits, column));
  }
  if (vectorized_size + threadIdx.x < args.vocab_size) {
    accumulator.AddLogits(Load<1>(logits, vectorized_size + threadIdx.x));
  }
  accumulator.RescaleToMax(BlockAllReduce(accumulator.max, Maximum()));
  const float log_sum_exp = accumulator.max + logf(BlockAllReduce(accumulator.sum));
  if (threadIdx.x == 0) {
    args.log_sum_exps[row] = log_sum_exp;
    args.losses[row] = log_sum_exp - logits[args.labels[row]];
  }
}

struct BackwardFunctor : CrossEntropyBackwardArgs {
  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column) const {
    const int64_t index = row * forward.row_stride + column;
    const int64_t label = forward.labels[row];
    const float log_sum_exp = forward.log_sum_exps[row];
    auto x = Load<kWidth>(forward.logits, index);
    for (int i = 0; i < kWidth; ++i) {
      x[i] = *loss_grad * scalar::ComputeCrossEntropyGrad(x[i], log_sum_exp, column + i == label);
    }
    Store(x, logits_grad, index, type);
  }
};

}  // namespace

void RunKernel(const CudaContext& context, const CrossEntropyForwardArgs& args) {
  const bool is_vectorized = IsVectorizable(args.row_stride, args.logits);
  EnqueueKernel(context, is_vectorized ? ForwardKernel<kVectorWidth> : ForwardKernel<1>,
                args.row_count, kThreadsPerBlock, args);
}

void RunKernel(const CudaContext& context, const CrossEntropyBackwardArgs& args) {
  const bool is_vectorized =
      IsVectorizable(args.forward.row_stride, args.forward.logits, args.logits_grad);
  LaunchElementwise(context, args.forward.row_count, args.forward.vocab_size, is_vectorized,
                    BackwardFunctor{args});
}

}  // namespace baton::raw
