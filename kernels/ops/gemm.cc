#include "kernels/ops/gemm.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <optional>

#include "base/logging.h"
#include "kernels/cpu/onednn_gemm.h"
#include "kernels/ops/activation.h"
#include "kernels/ops/fp8.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"

namespace baton {
namespace {

// The fallback GEMM, computed by ATen in the master type.
void RunAtenGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                 const at::Tensor& bias, bool accumulate) {
  const at::NoGradGuard no_grad;
  const at::ScalarType type = GetMasterType(a.scalar_type());
  if (accumulate && c.scalar_type() == type) {
    const auto add_batch_dim = [](const at::Tensor& x) {
      return x.dim() == 2 ? x.unsqueeze(0) : x;
    };
    add_batch_dim(c).baddbmm_(add_batch_dim(a).to(type), add_batch_dim(b).to(type));
    return;
  }
  const at::Tensor result = at::matmul(a.to(type), b.to(type));
  if (accumulate) result.add_(c);
  c.copy_(bias.defined() ? result.add_(bias.unsqueeze(-2)) : result);
}

// Returns a view of x if a BLAS library supports its strides: it is row-major or column-major, and
// no rows, columns or matrices overlap.
std::optional<raw::MatrixView> ToMatrixView(const at::Tensor& x) {
  const int64_t row_count = x.size(-2);
  const int64_t column_count = x.size(-1);
  // In LibTorch, the stride of a dimension of size 1 is arbitrary.
  raw::MatrixView matrix = {x.data_ptr(), 0,
                            row_count == 1 ? column_count * x.stride(-1) : x.stride(-2),
                            column_count == 1 ? 1 : x.stride(-1)};
  if (row_count == 1 && matrix.column_stride > 1) matrix.row_stride = 1;
  const bool is_row_major = matrix.column_stride == 1 && matrix.row_stride >= column_count;
  if (!is_row_major && (matrix.row_stride != 1 || matrix.column_stride < row_count)) {
    return std::nullopt;
  }
  const int64_t extent =
      is_row_major ? row_count * matrix.row_stride : column_count * matrix.column_stride;
  matrix.batch_stride = x.dim() == 3 && x.size(0) > 1 ? x.stride(0) : extent;
  return matrix.batch_stride >= extent ? std::optional(matrix) : std::nullopt;
}

void CheckOperands(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                   const GemmOptions& options) {
  CHECK(a.size(-1) == b.size(-2) && a.size(-2) == c.size(-2) && b.size(-1) == c.size(-1) &&
        a.dim() == c.dim() && b.dim() == c.dim() &&
        (c.dim() == 2 || (a.size(0) == c.size(0) && b.size(0) == c.size(0))))
      << "GEMM shapes do not match: a is " << a.sizes() << ", b is " << b.sizes() << ", c is "
      << c.sizes();
  CHECK(options.a_scale.defined() == IsFp8(a) && options.b_scale.defined() == IsFp8(b) &&
        (a.scalar_type() == b.scalar_type() || (IsFp8(a) && IsFp8(b))))
      << "GEMM types or fp8 scales do not match: a is " << a.scalar_type() << ", b is "
      << b.scalar_type();
  const at::Tensor& bias = options.bias;
  if (!bias.defined()) return;
  CHECK(bias.scalar_type() == c.scalar_type() && bias.size(-1) == c.size(-1) &&
        (bias.dim() == 1 || (bias.dim() == 2 && c.dim() == 3 && bias.size(0) == c.size(0))))
      << "the GEMM's bias is " << bias.scalar_type() << bias.sizes() << ", but c is "
      << c.scalar_type() << c.sizes();
}

raw::Fp8Scaling ToRawScaling(const at::Tensor& x, const at::Tensor& scale) {
  if (!scale.defined()) return {};
  return {ToRawFp8Format(x.scalar_type()), scale.const_data_ptr<float>()};
}

// Runs the device's GEMM kernel, and returns false if that does not support the arguments. Copies
// an operand whose strides the kernel does not support.
bool TryGemmKernel(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                   const GemmOptions& options, const EpilogueOptions& epilogue) {
  const auto a_view = ToMatrixView(a);
  if (!a_view) return TryGemmKernel(a.detach().contiguous(), b, c, options, epilogue);
  const auto b_view = ToMatrixView(b);
  if (!b_view) return TryGemmKernel(a, b.detach().contiguous(), c, options, epilogue);
  const at::Tensor bias = options.bias.defined() && options.bias.stride(-1) != 1
                              ? options.bias.contiguous()
                              : options.bias;
  const raw::GemmArgs args = {
      .batch_size = c.dim() == 3 ? c.size(0) : 1,
      .m = c.size(-2),
      .n = c.size(-1),
      .k = a.size(-1),
      .type = ToRawType(IsFp8(a) ? at::kBFloat16 : a.scalar_type()),
      .a = *a_view,
      .b = *b_view,
      .bias = GetData(bias),
      .c_type = ToRawType(c.scalar_type()),
      .c = c.data_ptr(),
      .c_row_stride = std::max(c.stride(-2), c.size(-1)),
      .accumulate = options.accumulate,
      .bias_batch_stride = bias.defined() && bias.dim() == 2 && c.size(0) > 1 ? bias.stride(0) : 0,
      .epilogue = epilogue.kind,
      .gelu_input = GetData(epilogue.gelu_input),
      .bias_grad = GetData<float>(epilogue.bias_grad),
      .a_fp8 = ToRawScaling(a, options.a_scale),
      .b_fp8 = ToRawScaling(b, options.b_scale),
      .packed_b = GetData(options.packed_b)};
#ifdef BATON_CUDA
  if (a.is_cuda()) {
    bool is_supported = false;
    RunWithCudaContext(a.device(), [&](const raw::CudaContext& context) {
      is_supported = TryRunKernel(context, args);
    });
    return is_supported;
  }
#endif
  return TryRunKernel(raw::CpuContext(), args);
}

// CPUs have no fp8 GEMM. fp32 represents the operands, and the products of their elements, exactly.
void EmulateFp8Gemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                    const GemmOptions& options) {
  const at::Tensor a_values = a.to(at::kFloat).mul_(options.a_scale);
  const at::Tensor b_values = b.to(at::kFloat).mul_(options.b_scale);
  if (options.accumulate) return AccumulateGemm(a_values, b_values, c);
  c.copy_(ComputeGemm(a_values, b_values,
                      options.bias.defined() ? options.bias.to(at::kFloat) : at::Tensor()));
}

}  // namespace

void RunGemmWithOptions(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
                        const GemmOptions& options) {
  const at::NoGradGuard no_grad;
  CheckOperands(a, b, c, options);
  const bool is_empty = a.numel() == 0 || b.numel() == 0;
  if (IsFp8(a) && (a.is_cpu() || is_empty)) return EmulateFp8Gemm(a, b, c, options);
  if (ShouldUseReference(a) || is_empty) {
    return RunAtenGemm(a, b, c, options.bias, options.accumulate);
  }
  // Split a long reduction dimension in half: one fp32 accumulation over a whole vocabulary would
  // lose a decimal digit of precision.
  if (const int64_t split_index = a.size(-1) / 128 * 64;
      a.scalar_type() == at::kFloat && split_index > 4096) {
    RunGemmWithOptions(a.slice(-1, 0, split_index), b.slice(-2, 0, split_index), c,
                       {.bias = options.bias, .accumulate = options.accumulate});
    c.add_(ComputeGemm(a.slice(-1, split_index), b.slice(-2, split_index)));
    return;
  }
  if (TryGemmKernel(a, b, c, options, {})) return;
  if (a.is_cpu()) return RunAtenGemm(a, b, c, options.bias, options.accumulate);
  // cuBLASLt supports fewer layouts with a bias than without.
  CHECK(options.bias.defined()) << "cuBLASLt has no algorithm for " << a.scalar_type() << a.sizes()
                                << " with strides " << a.strides() << " @ " << b.scalar_type()
                                << b.sizes() << " with strides " << b.strides();
  RunGemmWithOptions(a, b, c, {.a_scale = options.a_scale, .b_scale = options.b_scale});
  c.add_(options.bias.unsqueeze(-2));
}

at::Tensor ComputeGemmWithOptions(const at::Tensor& a, const at::Tensor& b,
                                  const GemmOptions& options, const EpilogueOptions& epilogue) {
  const at::NoGradGuard no_grad;
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(-1);
  at::Tensor c = at::empty(sizes, a.options().dtype(IsFp8(a) ? at::kBFloat16 : a.scalar_type()));
  if (epilogue.kind == raw::GemmEpilogue::kNone) {
    RunGemmWithOptions(a, b, c, options);
    return c;
  }
  CheckOperands(a, b, c, options);
  const at::Tensor& gelu_input = epilogue.gelu_input;
  CHECK(RequireContiguous(gelu_input, c.scalar_type(), sizes).is_same(gelu_input))
      << "gelu_input is not contiguous: strides " << gelu_input.strides();
  if (!IsFp8(a) && a.numel() > 0 && b.numel() > 0 && TryGemmKernel(a, b, c, options, epilogue)) {
    return c;
  }
  if (epilogue.kind == raw::GemmEpilogue::kGeluGrad) {
    RunGemmWithOptions(a, b, c, options);
    return ComputeActivationGrad(gelu_input, {}, Activation::kGeluTanh, c, epilogue.bias_grad, {});
  }
  if (gelu_input.defined()) c = gelu_input;
  RunGemmWithOptions(a, b, c, options);
  return ApplyActivation(c.flatten(0, -2), nullptr, Activation::kGeluTanh).view(sizes).detach();
}

void RunGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c,
             const at::Tensor& bias) {
  RunGemmWithOptions(a, b, c, {.bias = bias});
}

void AccumulateGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) {
  RunGemmWithOptions(a, b, c, {.accumulate = true});
}

at::Tensor ComputeGemm(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  return ComputeGemmWithOptions(a, b, {.bias = bias});
}

void PackGemmOperand(const at::Tensor& b, at::Tensor& packed_b) {
  const raw::DataType type = ToRawType(b.scalar_type());
  const int64_t size_bytes = raw::GetPackedOperandBytes(type, b.size(0), b.size(1));
  const auto view = ToMatrixView(b);
  if (size_bytes == 0 || !view) return;
  if (!packed_b.defined()) packed_b = at::empty({size_bytes}, at::kByte);
  CHECK_EQ(packed_b.numel(), size_bytes) << "packed_b was not allocated for " << b.sizes();
  raw::PackOneDnnOperand(type, b.size(0), b.size(1), *view, packed_b.data_ptr());
}

at::Tensor ComputeBatchedGemm(const at::Tensor& a, const at::Tensor& b) {
  RECORD_USER_SCOPE("batched product");
  at::Tensor c = ComputeGemm(a.detach(), b.detach());
  if (!IsGradRequired({a, b})) return c;
  auto compute_grads = [a_requires_grad = a.requires_grad(), b_requires_grad = b.requires_grad()](
                           const Tensors& saved, const Tensors& grads) {
    return Tensors{a_requires_grad ? ComputeGemm(grads[0], saved[1].mT()) : at::Tensor(),
                   b_requires_grad ? ComputeGemm(saved[0].mT(), grads[0]) : at::Tensor()};
  };
  return AttachBackward({c}, {.name = "batched product",
                              .inputs = {a, b},
                              .saved = {a, b},
                              .compute_grads = compute_grads})[0];
}

}  // namespace baton
