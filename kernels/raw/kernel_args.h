// The interface between ops/ and the CPU and CUDA backends: raw pointers, no LibTorch. Each kernel
// has a struct of arguments, and each backend has one overload of RunKernel() for that struct. CUDA
// sources include this header, so it must stay C++20.
//
// Conventions:
//   - Matrices are contiguous and row-major unless strides are given. No size is zero.
//   - A `void*` points to elements of the DataType declared next to it. Arithmetic is in fp32.
//   - A pointer marked "Optional" may be null, which skips the computation that uses it.
//   - Parameter gradients are accumulated into their buffers; all other outputs are overwritten.
#pragma once

#include <cstdint>
#include <functional>

#ifdef __CUDACC__
#define BATON_HOST_DEVICE __host__ __device__
#else
#define BATON_HOST_DEVICE
#endif

namespace baton::raw {

// Selects the CPU backend, which runs on the calling thread's OpenMP team. Results are bitwise
// reproducible for a fixed thread count.
struct CpuContext {};

// Selects the CUDA backend, which enqueues kernels on `stream` and never synchronizes.
struct CudaContext {
  void* stream = nullptr;  // A cudaStream_t of the current device.
  // Returns the given number of bytes of uninitialized device memory, valid for the kernels that
  // this RunKernel() call enqueues.
  std::function<void*(int64_t)> allocate_workspace;
};

enum class DataType { kFloat32, kBFloat16 };

// The two 32-bit halves of the seed for one row's dropout mask.
struct DropoutSeed {
  uint32_t low;
  uint32_t high;
};

// The raw form of DropoutOptions (runtime/dropout.h).
struct DropoutArgs {
  const int64_t* row_seeds = nullptr;  // [row_count]; null disables dropout.
  uint64_t site = 0;
  uint32_t threshold = 0;         // probability * 2^32. Dropped if GetDropoutBits() < threshold.
  float scale = 1;                // 1 / (1 - probability)
  uint64_t first_mask_index = 0;  // Added to GetRowSeed()'s mask_index.

  // Hashes row_seeds[row], `site` and `mask_index` into a seed. `mask_index` selects one of several
  // independent masks for the same row, such as one per attention head.
  BATON_HOST_DEVICE DropoutSeed GetRowSeed(int64_t row, uint64_t mask_index = 0) const {
    uint64_t hash = row_seeds[row] + site * 0x9e3779b97f4a7c15 +
                    (first_mask_index + mask_index) * 0xd1342543de82ef95;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
    hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
    return {static_cast<uint32_t>(hash ^ (hash >> 32)), static_cast<uint32_t>(hash >> 32)};
  }
};

// One GEMM operand. Strides are in elements; either row_stride or column_stride is 1.
struct MatrixView {
  const void* data;
  int64_t batch_stride, row_stride, column_stride;
};

// What a GEMM applies to its result before storing it. GELU is the tanh approximation.
enum class GemmEpilogue {
  kNone,
  kGelu,      // c = GELU(a @ b + bias); also stores a @ b + bias in gelu_input, if that is given.
  kGeluGrad,  // c = (a @ b) * GELU'(gelu_input); also adds c's column sums to bias_grad, if given.
};

enum class Fp8Format { kE4M3, kE5M2 };

// If `scale` is not null, the operand has fp8 elements, each of which is multiplied by *scale.
struct Fp8Scaling {
  Fp8Format format = Fp8Format::kE4M3;
  const float* scale = nullptr;
};

// c [batch_size, m, n] = a [batch_size, m, k] @ b [batch_size, k, n] + bias,
// or c += a @ b if `accumulate` is true.
struct GemmArgs {
  int64_t batch_size, m, n, k;
  DataType type;  // Element type of a, b and bias.
  MatrixView a, b;
  const void* bias;  // Optional [n]. Requires c_type == type and !accumulate.
  DataType c_type;   // `type` or kFloat32.
  void* c;
  int64_t c_row_stride;  // The batch stride of c is m * c_row_stride.
  bool accumulate;
  int64_t bias_batch_stride = 0;
  GemmEpilogue epilogue = GemmEpilogue::kNone;  // Any other requires c_type == type.
  void* gelu_input = nullptr;                   // [m, n] of `type`. Requires batch_size == 1.
  float* bias_grad = nullptr;                   // [n]
  // CUDA only, for both operands or neither. Requires type == kBFloat16, a row-major, b
  // column-major, and n and k multiples of 16.
  Fp8Scaling a_fp8, b_fp8;
  const void* packed_b = nullptr;  // Optional, CPU only: a copy of b from PackOneDnnOperand().
};

// Runs the GEMM and returns true, or writes nothing and returns false if the backend's library does
// not support it. The result depends only on the sizes, strides, alignments and options.
bool TryRunKernel(const CpuContext&, const GemmArgs&);
bool TryRunKernel(const CudaContext&, const GemmArgs&);

// sums [column_count] += x [row_count, column_count] summed over its rows: a bias gradient.
struct ColumnSumArgs {
  int64_t row_count, column_count;
  DataType type;
  const void* x;
  float* sums;
};

// ops/embedding.h gives the formula.
struct EmbeddingForwardArgs {
  int64_t row_count, hidden_size;
  const int64_t* source_indices;  // [row_count]
  const int64_t* positions;       // [row_count]; unused if position_table is null.
  DropoutArgs dropout;
  const float* extra_embeddings;  // Optional [extra_row_count, hidden_size].
  const float* token_table;       // [vocab_size, hidden_size]
  const float* position_table;    // Optional [position_count, hidden_size].
  float* out;                     // [row_count, hidden_size]
  float token_scale = 1;
};

// Scatter-adds the rows of dropout(out_grad). Each gradient has the shape of its forward tensor.
struct EmbeddingBackwardArgs {
  int64_t row_count, hidden_size;
  const int64_t* source_indices;
  const int64_t* positions;
  DropoutArgs dropout;
  const float* out_grad;
  float* extra_embeddings_grad;  // Optional; the caller zeroes it.
  float* token_table_grad;       // Optional.
  float* position_table_grad;    // Optional.
  float token_scale = 1;
};

// For each row:
//   sum = residual + dropout(sublayer_output + sublayer_bias)
//   standardized = (sum - mean) * rstd, where rstd = 1 / sqrt(variance + epsilon)
//   normed = standardized * (weight_offset + weight) + bias
// Weights and biases are [hidden_size], and the matrices [row_count, hidden_size].
struct AddNormForwardArgs {
  int64_t row_count, hidden_size;
  const float* residual;  // Optional. If null, `sum` is null and the other addend is normalized.
  DataType sublayer_type;
  const void* sublayer_output;  // Optional. If null, `sum` is null and `residual` is normalized.
  const float* sublayer_bias;   // Optional.
  DropoutArgs dropout;
  float* sum;
  const float* weight;  // Optional. If null, the fields below are unused.
  const float* bias;    // Optional.
  bool is_rms_norm;
  float epsilon;
  DataType normed_type;  // Element type of `normed` and `standardized`.
  void* normed;
  void* standardized;  // Optional; saved for the backward pass.
  float* rstd;         // [row_count]; required if `standardized` is not null.
  // For stacked vectors; see raw/row_groups.h. The stride of a vector that is not stacked is 0.
  int64_t rows_per_group = 0;
  int64_t sublayer_bias_stride = 0, weight_stride = 0, bias_stride = 0;
  float weight_offset = 0;
};

// residual_grad = sum_grad + (normed_grad backpropagated through the norm)
// sublayer_grad = dropout(residual_grad)
// At least one of sum_grad and normed_grad is not null. Shapes are those of AddNormForwardArgs.
struct AddNormBackwardArgs {
  int64_t row_count, hidden_size;
  const float* sum_grad;  // Optional.
  DataType normed_type;
  const void* normed_grad;  // Optional. If null, the next six fields are unused.
  const void* standardized;
  const float* rstd;
  const float* weight;
  bool is_rms_norm;
  float* weight_grad;    // Optional.
  float* bias_grad;      // Optional.
  float* residual_grad;  // Optional.
  DropoutArgs dropout;
  DataType sublayer_type;
  void* sublayer_grad;        // Optional.
  float* sublayer_bias_grad;  // Optional; requires sublayer_grad.
  float weight_offset = 0;
};

enum class ActivationFunction { kGeluTanh, kGelu, kSilu };

// out [row_count, intermediate_size] = function(x + bias). If `is_gated`, x + bias has 2 *
// intermediate_size columns, and out = function(first half) * second half.
struct ActivationForwardArgs {
  int64_t row_count, intermediate_size;
  bool is_gated;
  ActivationFunction function;  // kSilu requires is_gated, and kGelu requires !is_gated.
  DataType type;
  const void* x;
  const float* bias;  // Optional.
  void* out;
  // For a stacked bias, in the forward pass only; see raw/row_groups.h.
  int64_t rows_per_group = 0, bias_stride = 0;
};

struct ActivationBackwardArgs {
  // If forward.out is not null, the forward output is recomputed into it. It may alias out_grad.
  ActivationForwardArgs forward;
  const void* out_grad;  // [row_count, intermediate_size]
  void* x_grad;          // The shape of forward.x.
  float* bias_grad;      // Optional.
};

// ops/rotary.h gives the formula. The backward pass is the same kernel with is_inverse = true.
struct RotaryArgs {
  int64_t row_count, column_count, head_count, head_dim, pair_count;
  bool is_inverse;
  const int64_t* positions;    // [row_count]
  const float* cos_sin_table;  // [position_count, 2, pair_count]
  DataType type;
  const void* x;  // [row_count, column_count]
  void* out;      // The shape of x; must not alias it.
};

// For each row, log_sum_exp = log(sum(exp(logits))) and loss = log_sum_exp - logits[label].
struct CrossEntropyForwardArgs {
  int64_t row_count, vocab_size, row_stride;
  const float* logits;    // [row_count, vocab_size], with rows row_stride elements apart.
  const int64_t* labels;  // [row_count]
  float* log_sum_exps;    // [row_count]
  float* losses;          // [row_count]
};

// logits_grad = *loss_grad * (softmax(logits) - one_hot(label)), with the row stride of logits.
struct CrossEntropyBackwardArgs {
  CrossEntropyForwardArgs forward;  // log_sum_exps is an input here; losses is unused.
  const float* loss_grad;
  DataType type;
  void* logits_grad;
};

// *norm = the L2 norm of x [size].
struct L2NormArgs {
  int64_t size;
  const float* x;
  float* norm;
};

// The buffers, each [size], of a parameter. An optimizer kernel updates `master`, rounds it into
// `compute_copy` and zeroes `grad`.
struct ParameterUpdateView {
  int64_t size;
  float* master;
  void* compute_copy;  // Optional, bf16.
  float* grad;
};

// The scalars of one AdamW step, precomputed on the host.
struct AdamWCoefficients {
  float one_minus_beta1, one_minus_beta2;
  float second_moment_correction;  // 1 / sqrt(1 - beta2^step_count)
  float epsilon;
  float decay_factor;  // 1 - learning_rate * weight_decay
  float step_size;     // learning_rate / (1 - beta1^step_count)
};

// One AdamW step on grad * *grad_scale. If *grad_scale is NaN, it only zeroes the gradient.
struct AdamWUpdateArgs {
  ParameterUpdateView parameter;
  float* first_moment;
  float* second_moment;
  const float* grad_scale;
  AdamWCoefficients coefficients;
};

// master = master * decay_factor - learning_rate * direction. If *grad_scale is NaN, it only zeroes
// the gradient.
struct SgdUpdateArgs {
  ParameterUpdateView parameter;
  const float* direction;
  const float* grad_scale;
  float decay_factor, learning_rate;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BATON_DECLARE_KERNEL(Args)                \
  void RunKernel(const CpuContext&, const Args&); \
  void RunKernel(const CudaContext&, const Args&)
// NOLINTEND(bugprone-macro-parentheses)

BATON_DECLARE_KERNEL(ColumnSumArgs);
BATON_DECLARE_KERNEL(EmbeddingForwardArgs);
BATON_DECLARE_KERNEL(EmbeddingBackwardArgs);
BATON_DECLARE_KERNEL(AddNormForwardArgs);
BATON_DECLARE_KERNEL(AddNormBackwardArgs);
BATON_DECLARE_KERNEL(ActivationForwardArgs);
BATON_DECLARE_KERNEL(ActivationBackwardArgs);
BATON_DECLARE_KERNEL(RotaryArgs);
BATON_DECLARE_KERNEL(CrossEntropyForwardArgs);
BATON_DECLARE_KERNEL(CrossEntropyBackwardArgs);
BATON_DECLARE_KERNEL(L2NormArgs);
BATON_DECLARE_KERNEL(AdamWUpdateArgs);
BATON_DECLARE_KERNEL(SgdUpdateArgs);

}  // namespace baton::raw
