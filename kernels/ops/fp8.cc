#include "kernels/ops/fp8.h"

#include <ATen/ATen.h>

#include <bit>

#include "base/logging.h"
#include "kernels/runtime/dispatch.h"

namespace baton {

// Defined here instead of in cpu/, because it rounds through LibTorch. It serves to test fp8's
// numerics, and is slower than not using fp8.
void raw::RunKernel(const CpuContext&, const raw::QuantizeFp8Args& args) {
  const at::Tensor x =
      at::from_blob(const_cast<void*>(args.x), {args.row_count, args.column_count}, at::kBFloat16)
          .to(at::kFloat);
  const auto max_abs_bits = std::bit_cast<uint32_t>(x.abs().max().item<float>());
  *args.scale = std::bit_cast<float>(GetFp8ScaleBits(max_abs_bits, args.format));
  const at::Tensor bytes =
      x.mul_(1 / *args.scale)
          .to(args.format == Fp8Format::kE4M3 ? at::kFloat8_e4m3fn : at::kFloat8_e5m2)
          .view(at::kByte);
  if (args.values != nullptr) at::from_blob(args.values, x.sizes(), at::kByte).copy_(bytes);
  if (args.transposed == nullptr) return;
  at::from_blob(args.transposed, {args.column_count, PadToFp8Alignment(args.row_count)}, at::kByte)
      .zero_()
      .narrow(1, 0, args.row_count)
      .copy_(bytes.t());
}

ScaledMatrix AllocateFp8Matrix(const at::Tensor& x, at::ScalarType fp8_type, bool has_values,
                               bool has_transposed) {
  const at::TensorOptions options = at::TensorOptions(x.device()).dtype(fp8_type);
  ScaledMatrix matrix = {.scale = at::empty({}, options.dtype(at::kFloat))};
  if (has_values) matrix.values = at::empty(x.sizes(), options);
  if (has_transposed) {
    matrix.transposed = at::empty({x.size(1), raw::PadToFp8Alignment(x.size(0))}, options);
  }
  return matrix;
}

void QuantizeToFp8(const at::Tensor& x, const ScaledMatrix& result) {
  RECORD_USER_SCOPE("fp8 quantization");
  const int64_t row_count = x.size(0);
  const int64_t column_count = x.size(1);
  CHECK_EQ(column_count % raw::kFp8Alignment, 0) << "cannot quantize the shape " << x.sizes();
  const at::Tensor& output = result.values.defined() ? result.values : result.transposed;
  if (x.numel() == 0 || !output.defined()) return;
  const at::ScalarType type = output.scalar_type();
  at::Tensor input = RequireContiguous(x.detach(), at::kBFloat16, {row_count, column_count});
  if (reinterpret_cast<uintptr_t>(input.data_ptr()) % 16 != 0) input = input.clone();
  LaunchKernel(x.device(),
               raw::QuantizeFp8Args{
                   row_count, column_count, ToRawFp8Format(type), GetData(input),
                   GetData<uint8_t>(RequireContiguous(result.values, type, x.sizes())),
                   GetData<uint8_t>(RequireContiguous(
                       result.transposed, type, {column_count, raw::PadToFp8Alignment(row_count)})),
                   GetData<float>(result.scale)});
}

}  // namespace baton
