#include "kernels/cpu/sgemm.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <dnnl.hpp>
#include <vector>

#include "base/logging.h"
#include "kernels/cpu/onednn_gemm.h"
#include "kernels/cpu/parallel_for.h"

namespace baton::raw {
namespace {

// With at least this many activation rows per thread, the rows are partitioned as in the other
// kernels, so each thread finds its rows in its own cache. With fewer, sgemm parallelizes itself.
constexpr int64_t kMinRowsPerThread = 128;
// With that partition, each thread packs the whole weight or holds a partial sum of its gradient,
// so the weight must be small.
constexpr int64_t kMaxWeightsPerThread = 1 << 19;

// If c has at most kMaxUnpackedColumns columns, sgemm reads a weight gradient's operands in place,
// without packing. Rows that are a multiple of 512 bytes (kCacheAliasingStride floats) apart then
// map to the same cache sets, which can halve the speed. So they are copied to another stride,
// kRowsPerChunk rows at a time.
constexpr int64_t kMaxUnpackedColumns = 378;
constexpr int64_t kCacheAliasingStride = 128;
constexpr int64_t kRowsPerChunk = 256;

// An sgemm operand. transpose_flag is 'N' for row-major and 'T' for column-major.
struct SgemmOperand {
  const float* data;
  char transpose_flag;
  int64_t stride;

  static SgemmOperand FromMatrix(const MatrixView& x, int64_t batch_index, int64_t column_count) {
    const bool is_row_major = x.column_stride == 1 && x.row_stride >= column_count;
    return {static_cast<const float*>(x.data) + batch_index * x.batch_stride,
            is_row_major ? 'N' : 'T', is_row_major ? x.row_stride : x.column_stride};
  }

  SgemmOperand SliceFromRow(int64_t row) const {
    return {data + row * (transpose_flag == 'N' ? stride : 1), transpose_flag, stride};
  }

  // Returns the contiguous lines (rows for 'N', columns for 'T') [first, first + count), each of
  // `length` floats. If `stride` causes cache aliasing, they are copied into `buffer` first.
  SgemmOperand GetUnaliasedLines(int64_t first, int64_t count, int64_t length,
                                 std::vector<float>& buffer) const {
    if (stride % kCacheAliasingStride != 0) return {data + first * stride, transpose_flag, stride};
    const int64_t padded_stride = (length + 15) / 16 * 16 | 16;
    buffer.resize(std::max<size_t>(buffer.size(), count * padded_stride));
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(data + (first + i) * stride, length, &buffer[i * padded_stride]);
    }
    return {buffer.data(), transpose_flag, padded_stride};
  }
};

// One GEMM of a batch.
class SgemmCall {
 public:
  SgemmCall(const GemmArgs& args, int64_t batch_index)
      : args_(args),
        a_(SgemmOperand::FromMatrix(args.a, batch_index, args.k)),
        b_(SgemmOperand::FromMatrix(args.b, batch_index, args.n)),
        bias_(static_cast<const float*>(args.bias) + batch_index * args.bias_batch_stride),
        c_(static_cast<float*>(args.c) + batch_index * args.m * args.c_row_stride) {}

  // Returns false if sgemm failed.
  bool Run() {
    const int thread_count = omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
    const int64_t min_parallel_rows = kMinRowsPerThread * thread_count;
    if (args_.accumulate && a_.transpose_flag == 'T' && b_.transpose_flag == 'N' &&
        args_.n <= kMaxUnpackedColumns && args_.c_row_stride == args_.n &&
        args_.m * args_.n <= kMaxWeightsPerThread) {
      if (thread_count == 1 || args_.k < min_parallel_rows) {
        AccumulateOverRows(0, args_.k, c_);
      } else {
        ParallelForWithColumnSums(args_.k, args_.m * args_.n, {c_},
                                  std::bind_front(&SgemmCall::AccumulateOverRows, this));
      }
    } else if (thread_count > 1 && !IsWeightGradient(args_) && args_.m >= min_parallel_rows &&
               args_.n * args_.k <= kMaxWeightsPerThread) {
      ParallelFor(args_.m, args_.n * args_.k, std::bind_front(&SgemmCall::ComputeOutputRows, this));
    } else {
      ComputeOutputRows(0, args_.m);
    }
    return succeeded_;
  }

 private:
  // Computes rows [begin, end) of c.
  void ComputeOutputRows(int64_t begin, int64_t end) {
    float* c = c_ + begin * args_.c_row_stride;
    for (int64_t row = 0; args_.bias != nullptr && row < end - begin; ++row) {
      std::copy_n(bias_, args_.n, c + row * args_.c_row_stride);
    }
    CallSgemm(end - begin, args_.k, a_.SliceFromRow(begin), b_,
              args_.accumulate || args_.bias != nullptr, c);
  }

  // c += a[:, begin:end] @ b[begin:end, :]: the weight gradient from activation rows [begin, end).
  void AccumulateOverRows(int64_t begin, int64_t end, float* c) {
    thread_local std::vector<float> a_buffer, b_buffer;
    for (int64_t row = begin; row < end; row += kRowsPerChunk) {
      const int64_t row_count = std::min(kRowsPerChunk, end - row);
      CallSgemm(args_.m, row_count, a_.GetUnaliasedLines(row, row_count, args_.m, a_buffer),
                b_.GetUnaliasedLines(row, row_count, args_.n, b_buffer), true, c);
    }
  }

  void CallSgemm(int64_t m, int64_t k, const SgemmOperand& a, const SgemmOperand& b,
                 bool accumulate, float* c) {
    if (dnnl::sgemm(a.transpose_flag, b.transpose_flag, m, args_.n, k, 1, a.data, a.stride, b.data,
                    b.stride, accumulate ? 1 : 0, c, args_.c_row_stride) != dnnl::status::success) {
      succeeded_ = false;
    }
  }

  const GemmArgs& args_;
  SgemmOperand a_, b_;
  const float* bias_;
  float* c_;
  std::atomic<bool> succeeded_ = true;
};

}  // namespace

void RunSgemm(const GemmArgs& args) {
  std::atomic<bool> succeeded = true;
  const auto run_gemms = [&](int64_t begin, int64_t end) {
    for (int64_t batch_index = begin; batch_index < end; ++batch_index) {
      if (!SgemmCall(args, batch_index).Run()) succeeded = false;
    }
  };
  // Each thread runs an equal number of complete GEMMs, so no operand is packed twice. Each of the
  // remaining GEMMs is partitioned over all threads.
  const int64_t parallel_count = args.batch_size - args.batch_size % omp_get_max_threads();
  if (parallel_count > 0) ParallelFor(parallel_count, args.m * args.n * args.k, run_gemms);
  run_gemms(parallel_count, args.batch_size);
  // Checked here, because an exception cannot propagate out of a parallel region.
  CHECK(succeeded.load()) << "oneDNN's sgemm failed for m=" << args.m << ", n=" << args.n
                          << ", k=" << args.k;
}

}  // namespace baton::raw
