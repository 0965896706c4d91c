// GEMM through cuBLASLt. Its matrices are column-major, so it computes c^T = b^T @ a^T.
#include <cublasLt.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>
#include <format>
#include <map>
#include <memory>
#include <stdexcept>
#include <type_traits>

#include "base/logging.h"
#include "kernels/raw/kernel_args.h"

namespace baton::raw {
namespace {

void CheckCublas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::format("cuBLASLt: {}", cublasLtGetStatusString(status)));
  }
}

// Like CheckCublas(), but returns false for CUBLAS_STATUS_NOT_SUPPORTED.
bool CheckSupport(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  CheckCublas(status);
  return true;
}

template <typename Handle>
using UniqueHandle = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

// Calls create(&handle, args...), and returns an owner that calls `destroy`.
template <typename Handle, typename... Parameters, typename... Args>
UniqueHandle<Handle> CreateHandle(cublasStatus_t (*create)(Handle*, Parameters...),
                                  cublasStatus_t (*destroy)(Handle), Args... args) {
  Handle handle = nullptr;
  CheckCublas(create(&handle, args...));
  return {handle, destroy};
}

// Sets an attribute. `value` must have exactly the type that the attribute is documented with.
template <typename Setter, typename Object, typename Attribute, typename Value>
void SetAttribute(Setter setter, const Object& object, Attribute attribute, Value value) {
  CheckCublas(setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(Value)));
}

// Returns the largest power of two, up to 256, that divides `bytes`.
uint32_t GetAlignment(uint64_t bytes) { return 1U << std::countr_zero(bytes | 256); }

// The memory layout of a batch of column-major matrices.
struct OperandLayout {
  cudaDataType_t type;
  int64_t row_count, column_count, column_stride, batch_stride;
  bool is_transposed;
  uint32_t alignment;

  auto operator<=>(const OperandLayout&) const = default;
};

// Returns the layout with which cuBLASLt reads x [row_count, column_count] as x^T.
OperandLayout GetTransposedLayout(const MatrixView& x, int64_t row_count, int64_t column_count,
                                  DataType type, const Fp8Scaling& fp8 = {}) {
  const bool is_row_major =
      x.column_stride == 1 && (row_count == 1 || x.row_stride >= column_count);
  const int64_t line_length = is_row_major ? column_count : row_count;
  const int64_t line_count = is_row_major ? row_count : column_count;
  const int64_t stride = line_count == 1 ? line_length
                         : is_row_major  ? x.row_stride
                                         : x.column_stride;
  CHECK(stride >= line_length && (is_row_major || row_count == 1 || x.row_stride == 1))
      << "a GEMM operand of " << row_count << " x " << column_count << " with strides "
      << x.row_stride << " and " << x.column_stride << " is neither row-major nor column-major";
  int64_t element_bytes = type == DataType::kBFloat16 ? 2 : 4;
  cudaDataType_t element_type = type == DataType::kBFloat16 ? CUDA_R_16BF : CUDA_R_32F;
  if (fp8.scale != nullptr) {
    element_bytes = 1;
    element_type = fp8.format == Fp8Format::kE4M3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
  }
  return {element_type,
          line_length,
          line_count,
          stride,
          x.batch_stride,
          !is_row_major,
          GetAlignment(reinterpret_cast<uintptr_t>(x.data) | stride * element_bytes |
                       x.batch_stride * element_bytes)};
}

// Everything that algorithm selection depends on. `first` is b^T, `second` a^T and `result` c^T.
struct GemmShape {
  OperandLayout first, second, result;
  int32_t batch_size;
  cublasLtEpilogue_t epilogue;
  int64_t bias_batch_stride;

  auto operator<=>(const GemmShape&) const = default;
};

// For GemmEpilogue::kGeluGrad, args.bias is the buffer that receives the bias gradient.
cublasLtEpilogue_t GetEpilogue(const GemmArgs& args) {
  const bool has_bias = args.bias != nullptr;
  if (args.epilogue == GemmEpilogue::kNone) {
    return has_bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  if (args.epilogue == GemmEpilogue::kGeluGrad) {
    return has_bias ? CUBLASLT_EPILOGUE_DGELU_BGRAD : CUBLASLT_EPILOGUE_DGELU;
  }
  if (args.gelu_input != nullptr) {
    return has_bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  }
  return has_bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
}

GemmShape GetGemmShape(const GemmArgs& args) {
  const MatrixView c = {args.c, args.batch_size == 1 ? 0 : args.m * args.c_row_stride,
                        args.c_row_stride, 1};
  GemmShape shape = {GetTransposedLayout(args.b, args.k, args.n, args.type, args.b_fp8),
                     GetTransposedLayout(args.a, args.m, args.k, args.type, args.a_fp8),
                     GetTransposedLayout(c, args.m, args.n, args.c_type),
                     static_cast<int32_t>(args.batch_size),
                     GetEpilogue(args),
                     args.bias_batch_stride};
  // cuBLASLt has no alignment setting for the epilogue's buffers, and assumes the result's
  // alignment.
  const uint64_t epilogue_address_bits =
      reinterpret_cast<uintptr_t>(args.bias) | reinterpret_cast<uintptr_t>(args.gelu_input) |
      args.bias_batch_stride * (args.type == DataType::kBFloat16 ? 2 : 4);
  shape.result.alignment = std::min(shape.result.alignment, GetAlignment(epilogue_address_bits));
  return shape;
}

UniqueHandle<cublasLtMatrixLayout_t> CreateMatrixLayout(const OperandLayout& x,
                                                        int32_t batch_size) {
  auto layout = CreateHandle(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, x.type,
                             x.row_count, x.column_count, x.column_stride);
  const auto setter = cublasLtMatrixLayoutSetAttribute;
  SetAttribute(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch_size);
  SetAttribute(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, x.batch_stride);
  return layout;
}

// The cuBLASLt descriptors and the selected algorithm for one GemmShape.
class GemmAlgorithm {
 public:
  // CUBLAS_COMPUTE_32F never rounds fp32 operands to TF32.
  GemmAlgorithm(cublasLtHandle_t handle, const GemmShape& shape, const GemmArgs& args)
      : handle_(handle),
        matmul_(CreateHandle(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                             CUBLAS_COMPUTE_32F, CUDA_R_32F)),
        first_layout_(CreateMatrixLayout(shape.first, shape.batch_size)),
        second_layout_(CreateMatrixLayout(shape.second, shape.batch_size)),
        result_layout_(CreateMatrixLayout(shape.result, shape.batch_size)) {
    const auto setter = cublasLtMatmulDescSetAttribute;
    SetAttribute(setter, matmul_, CUBLASLT_MATMUL_DESC_TRANSA,
                 shape.first.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SetAttribute(setter, matmul_, CUBLASLT_MATMUL_DESC_TRANSB,
                 shape.second.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    SetAttribute(setter, matmul_, CUBLASLT_MATMUL_DESC_EPILOGUE, shape.epilogue);
    if (shape.bias_batch_stride != 0) {
      SetAttribute(setter, matmul_, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE,
                   shape.bias_batch_stride);
    }
    if (args.gelu_input != nullptr) {
      SetAttribute(setter, matmul_, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, args.n);
    }
    SetPointers(args);
    SelectAlgorithm(shape);
  }

  // Returns false if cuBLASLt does not support the GEMM.
  bool TryEnqueue(const CudaContext& context, const GemmArgs& args) const {
    if (!is_supported_) return false;
    SetPointers(args);
    const float alpha = 1;
    const float beta = args.accumulate ? 1 : 0;
    void* workspace = heuristic_.workspaceSize == 0
                          ? nullptr
                          : context.allocate_workspace(heuristic_.workspaceSize);
    return CheckSupport(
        cublasLtMatmul(handle_, matmul_.get(), &alpha, args.b.data, first_layout_.get(),
                       args.a.data, second_layout_.get(), &beta, args.c, result_layout_.get(),
                       args.c, result_layout_.get(), &heuristic_.algo, workspace,
                       heuristic_.workspaceSize, static_cast<cudaStream_t>(context.stream)));
  }

 private:
  // The GemmShape determines which pointers are null.
  void SetPointers(const GemmArgs& args) const {
    const auto set_pointer = [&](cublasLtMatmulDescAttributes_t attribute, const void* pointer) {
      if (pointer == nullptr) return;
      SetAttribute(cublasLtMatmulDescSetAttribute, matmul_, attribute, pointer);
    };
    set_pointer(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias);
    set_pointer(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, args.gelu_input);
    set_pointer(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args.b_fp8.scale);
    set_pointer(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, args.a_fp8.scale);
  }

  // Stores cuBLASLt's first heuristic choice for `shape` in heuristic_, and sets is_supported_.
  void SelectAlgorithm(const GemmShape& shape) {
    constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;  // NVIDIA's advice for Hopper and later.
    const auto preference =
        CreateHandle(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
    const auto setter = cublasLtMatmulPreferenceSetAttribute;
    SetAttribute(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
    SetAttribute(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                 shape.first.alignment);
    SetAttribute(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                 shape.second.alignment);
    SetAttribute(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
                 shape.result.alignment);
    SetAttribute(setter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                 shape.result.alignment);
    // The other split-K reduction schemes round partial sums to the result's type.
    SetAttribute(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                 uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    int result_count = 0;
    is_supported_ =
        CheckSupport(cublasLtMatmulAlgoGetHeuristic(
            handle_, matmul_.get(), first_layout_.get(), second_layout_.get(), result_layout_.get(),
            result_layout_.get(), preference.get(), 1, &heuristic_, &result_count)) &&
        result_count == 1;
  }

  cublasLtHandle_t handle_;
  UniqueHandle<cublasLtMatmulDesc_t> matmul_;
  UniqueHandle<cublasLtMatrixLayout_t> first_layout_, second_layout_, result_layout_;
  cublasLtMatmulHeuristicResult_t heuristic_ = {};
  bool is_supported_ = false;
};

// The algorithms of one device. Selecting an algorithm takes longer than a small GEMM.
class AlgorithmCache {
 public:
  const GemmAlgorithm& GetAlgorithm(const GemmArgs& args) {
    // Row counts vary with the samples, so without a limit the cache would grow throughout a run.
    constexpr size_t kMaxEntryCount = 8192;
    if (algorithms_.size() >= kMaxEntryCount) algorithms_.clear();
    const GemmShape shape = GetGemmShape(args);
    return algorithms_.try_emplace(shape, handle_.get(), shape, args).first->second;
  }

 private:
  UniqueHandle<cublasLtHandle_t> handle_ = CreateHandle(cublasLtCreate, cublasLtDestroy);
  std::map<GemmShape, GemmAlgorithm> algorithms_;
};

}  // namespace

// A thread's first GEMM creates its cuBLASLt handle, so it must precede any CUDA graph capture.
bool TryRunKernel(const CudaContext& context, const GemmArgs& args) {
  // cuBLASLt requires that 8 divides the leading dimension of gelu_input, and does not promise that
  // its GELU has fp32's precision.
  if (args.epilogue != GemmEpilogue::kNone &&
      (args.n % 8 != 0 || args.type != DataType::kBFloat16)) {
    return false;
  }
  // Never destroyed, because CUDA may shut down before the thread exits.
  thread_local auto& caches_by_device = *new std::map<int, AlgorithmCache>();
  int device = 0;
  const cudaError_t error = cudaGetDevice(&device);
  CHECK(error == cudaSuccess) << "cudaGetDevice failed: " << cudaGetErrorString(error);
  // DGELU_BGRAD overwrites a bf16 vector, which is then added to the fp32 gradient.
  GemmArgs lt_args = args;
  if (args.bias_grad != nullptr)
    lt_args.bias = context.allocate_workspace(args.n * sizeof(uint16_t));
  if (!caches_by_device[device].GetAlgorithm(lt_args).TryEnqueue(context, lt_args)) return false;
  if (args.bias_grad != nullptr) {
    RunKernel(context, ColumnSumArgs{1, args.n, args.c_type, lt_args.bias, args.bias_grad});
  }
  return true;
}

}  // namespace baton::raw
