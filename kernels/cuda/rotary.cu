#include "kernels/cuda/rotary.cuh"

namespace baton::raw {
namespace {

struct RotaryFunctor : RotaryArgs {
  template <int kWidth>
  __device__ void Apply(int64_t row, int64_t column) const {
    const int64_t index = row * column_count + column;
    const int64_t head_column = static_cast<uint32_t>(column) % static_cast<uint32_t>(head_dim);
    const auto load = [&](int64_t i) { return Load<kWidth>(x, index - head_column + i, type); };
    Store(column < head_count * head_dim
              ? RotateVector<kWidth>(*this, row, head_column, is_inverse, load)
              : load(head_column),
          out, index, type);
  }
};

}  // namespace

void RunKernel(const CudaContext& context, const RotaryArgs& args) {
  LaunchElementwise(context, args.row_count, args.column_count, CanVectorizeRotary(args),
                    RotaryFunctor{args});
}

}  // namespace baton::raw
