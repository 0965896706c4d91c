#include <algorithm>

#include "kernels/cuda/launch.cuh"

namespace baton::raw {
namespace {

// Each block writes the L2 norm of its part of x to `norms`. The norm of `norms` is the norm of x.
template <int kWidth>
__global__ void __launch_bounds__(kThreadsPerBlock)
    NormKernel(const float* x, int64_t size, float* norms) {
  const int64_t vectorized_size = size / kWidth * kWidth;
  const int64_t stride = int64_t{gridDim.x} * kThreadsPerBlock * kWidth;
  float square_sum = 0;
  for (int64_t index = MatrixGrid::GetVectorIndex() * kWidth; index < vectorized_size;
       index += stride) {
    const auto values = Load<kWidth>(x, index);
    for (int i = 0; i < kWidth; ++i) square_sum += values[i] * values[i];
  }
  if (const int64_t tail_index = vectorized_size + MatrixGrid::GetVectorIndex();
      tail_index < size) {
    square_sum += x[tail_index] * x[tail_index];
  }
  square_sum = BlockAllReduce(square_sum);
  if (threadIdx.x == 0) norms[blockIdx.x] = sqrtf(square_sum);
}

template <int kWidth>
__device__ void StoreMaster(const PackedVector<kWidth>& master,
                            const ParameterUpdateView& parameter, int64_t index) {
  Store(master, parameter.master, index);
  Store(master, parameter.compute_copy, index, DataType::kBFloat16);
}

struct AdamWFunctor : AdamWUpdateArgs {
  template <int kWidth>
  __device__ void Apply(int64_t /*row*/, int64_t index) const {
    const float scale = *grad_scale;
    if (!isnan(scale)) {
      const auto grad = Load<kWidth>(parameter.grad, index);
      auto master = Load<kWidth>(parameter.master, index);
      auto first_moments = Load<kWidth>(first_moment, index);
      auto second_moments = Load<kWidth>(second_moment, index);
      for (int i = 0; i < kWidth; ++i) {
        const scalar::AdamWState next = scalar::ComputeAdamWStep(
            {master[i], first_moments[i], second_moments[i]}, grad[i] * scale, coefficients);
        master[i] = next.master;
        first_moments[i] = next.first_moment;
        second_moments[i] = next.second_moment;
      }
      StoreMaster(master, parameter, index);
      Store(first_moments, first_moment, index);
      Store(second_moments, second_moment, index);
    }
    Store(PackedVector<kWidth>{}, parameter.grad, index);
  }
};

struct SgdFunctor : SgdUpdateArgs {
  template <int kWidth>
  __device__ void Apply(int64_t /*row*/, int64_t index) const {
    if (!isnan(*grad_scale)) {
      const auto directions = Load<kWidth>(direction, index);
      auto master = Load<kWidth>(parameter.master, index);
      for (int i = 0; i < kWidth; ++i) {
        master[i] = scalar::ComputeSgdStep(master[i], directions[i], decay_factor, learning_rate);
      }
      StoreMaster(master, parameter, index);
    }
    Store(PackedVector<kWidth>{}, parameter.grad, index);
  }
};

bool CanVectorize(const ParameterUpdateView& parameter) {
  return IsVectorizable(parameter.master, parameter.compute_copy, parameter.grad);
}

}  // namespace

void RunKernel(const CudaContext& context, const L2NormArgs& args) {
  const int64_t block_count =
      std::min(CeilDiv(args.size, kThreadsPerBlock * kVectorWidth), kMaxReductionBlocks);
  float* norms = AllocateWorkspace<float>(context, block_count);
  EnqueueKernel(context, IsVectorizable(args.x) ? NormKernel<kVectorWidth> : NormKernel<1>,
                block_count, kThreadsPerBlock, args.x, args.size, norms);
  EnqueueKernel(context, NormKernel<1>, 1, kThreadsPerBlock, norms, block_count, args.norm);
}

void RunKernel(const CudaContext& context, const AdamWUpdateArgs& args) {
  const bool is_vectorized =
      CanVectorize(args.parameter) && IsVectorizable(args.first_moment, args.second_moment);
  LaunchElementwise(context, 1, args.parameter.size, is_vectorized, AdamWFunctor{args});
}

void RunKernel(const CudaContext& context, const SgdUpdateArgs& args) {
  LaunchElementwise(context, 1, args.parameter.size,
                    CanVectorize(args.parameter) && IsVectorizable(args.direction),
                    SgdFunctor{args});
}

}  // namespace baton::raw
