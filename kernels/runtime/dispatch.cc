#include "kernels/runtime/dispatch.h"

#include <ATen/ATen.h>

#include <cmath>
#include <span>
#include <vector>

#ifdef BATON_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

#include "base/logging.h"
#include "kernels/raw/scalar_math.h"

namespace baton {

raw::DataType ToRawType(at::ScalarType type) {
  CHECK(type == at::kFloat || type == at::kBFloat16)
      << "raw kernels support fp32 and bf16, not " << type;
  return type == at::kFloat ? raw::DataType::kFloat32 : raw::DataType::kBFloat16;
}

raw::DropoutArgs ToRawDropout(const DropoutOptions& dropout) {
  if (dropout.probability == 0) return {};
  CHECK(dropout.probability > 0 && dropout.probability < 1)
      << "dropout probability " << dropout.probability << " is outside [0, 1)";
  CHECK(dropout.row_seeds.is_contiguous())
      << "dropout row_seeds is not contiguous: strides " << dropout.row_seeds.strides();
  return {.row_seeds = dropout.row_seeds.const_data_ptr<int64_t>(),
          .site = dropout.site,
          .threshold = static_cast<uint32_t>(std::ldexp(dropout.probability, 32)),
          .scale = static_cast<float>(1 / (1 - dropout.probability))};
}

at::Tensor RequireContiguous(const at::Tensor& tensor, at::ScalarType type, at::IntArrayRef sizes) {
  if (!tensor.defined()) return tensor;
  CHECK(tensor.scalar_type() == type && tensor.sizes() == sizes)
      << "expected an operand of type " << type << " and shape " << sizes << ", got "
      << tensor.scalar_type() << " and " << tensor.sizes();
  return tensor.contiguous();
}

at::Tensor RequireIndices(const at::Tensor& indices, int64_t row_count, int64_t low, int64_t high) {
  at::Tensor contiguous = RequireContiguous(indices, at::kLong, {row_count});
  if (contiguous.is_cpu()) {
    for (const int64_t index : std::span(GetData<int64_t>(contiguous), row_count)) {
      CHECK(index >= low && index < high)
          << "index " << index << " is outside [" << low << ", " << high << ")";
    }
  }
  return contiguous;
}

DropoutOptions RequireDropoutSeeds(DropoutOptions dropout, int64_t row_count) {
  if (dropout.probability != 0) {
    dropout.row_seeds = RequireContiguous(dropout.row_seeds, at::kLong, {row_count});
  }
  return dropout;
}

#ifdef BATON_CUDA
void RunWithCudaContext(at::Device device,
                        const std::function<void(const raw::CudaContext&)>& function) {
  const c10::cuda::CUDAGuard guard(device);
  // The workspaces can be freed before the kernels run: LibTorch's caching allocator reuses a block
  // only for later work on the same stream.
  std::vector<at::Tensor> workspaces;
  function({c10::cuda::getCurrentCUDAStream().stream(), [&](int64_t size_bytes) {
              return workspaces
                  .emplace_back(at::empty({size_bytes}, at::TensorOptions(device).dtype(at::kByte)))
                  .data_ptr();
            }});
}
#endif

at::Tensor MakeDropoutFactors(const DropoutOptions& dropout, int64_t column_count,
                              const at::TensorOptions& options, uint64_t mask_index) {
  const int64_t row_count = dropout.row_seeds.size(0);
  const DropoutOptions checked_dropout = RequireDropoutSeeds(dropout, row_count);
  raw::DropoutArgs dropout_args = ToRawDropout(checked_dropout);
  dropout_args.first_mask_index = mask_index;
  const at::Tensor factors =
      at::ones({row_count, column_count}, dropout.row_seeds.options().dtype(at::kFloat));
  float* factor_data = GetData<float>(factors);
  if (factors.is_cuda() && factors.numel() > 0) {
    // The add-norm kernel computes factors = 0 + dropout(factors) in place.
    const at::Tensor zeros = at::zeros_like(factors);
    LaunchKernel(factors.device(), raw::AddNormForwardArgs{.row_count = row_count,
                                                           .hidden_size = column_count,
                                                           .residual = GetData<float>(zeros),
                                                           .sublayer_output = factor_data,
                                                           .dropout = dropout_args,
                                                           .sum = factor_data});
  }
  for (int64_t row = 0; factors.is_cpu() && dropout_args.row_seeds != nullptr && row < row_count;
       ++row) {
    const raw::DropoutSeed seed = dropout_args.GetRowSeed(row);
    for (int64_t column = 0; column < column_count; ++column) {
      *factor_data++ = scalar::GetDropoutFactor(dropout_args, seed, column);
    }
  }
  // Rescale in the requested type, because the factors above have only fp32 precision.
  return factors.ne(0).to(options) / (1 - dropout.probability);
}

}  // namespace baton
