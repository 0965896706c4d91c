#include "kernels/cpu/onednn_gemm.h"

#ifdef BATON_ONEDNN

#include <hwy/aligned_allocator.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <dnnl.hpp>
#include <map>

#include "kernels/cpu/onednn_matmul.h"
#include "kernels/cpu/sgemm.h"

namespace baton::raw {
namespace {

// A oneDNN primitive is specific to one shape, takes 300 kB, and takes as long to create as 10^8
// FLOPs, while row counts change from call to call. So a GEMM is split into one chunk per octal
// digit of its row count (1234 = 1024 + 192 + 16 + 2), which leaves few distinct shapes. It is not
// split if it or its weight is so large that a dedicated primitive costs less than chunking. The
// choice depends only on the sizes, so results are reproducible.
constexpr std::array<int64_t, 4> kChunkRowMultiples = {512, 64, 8, 1};
constexpr int64_t kMinUnchunkedFlops = 1'000'000'000;
constexpr int64_t kMinUnchunkedWeightCount = 2'000'000;
constexpr size_t kMaxCachedPrimitives = 768;
// A GEMM whose weight has at least this many elements occupies all threads without a batch.
constexpr int64_t kMinUnbatchedWeightCount = 1 << 16;

int64_t GetBytesPerElement(DataType type) { return type == DataType::kBFloat16 ? 2 : 4; }

int64_t GetMatrixExtent(const MatrixView& x, int64_t row_count, int64_t column_count) {
  return std::max(row_count * x.row_stride, column_count * x.column_stride);
}

// An LRU cache of primitives, keyed by shape, strides, types and thread count.
class PrimitiveCache {
 public:
  // Disables oneDNN's own cache, which would retain the primitives that this one evicts.
  PrimitiveCache() { dnnl::set_primitive_cache_capacity(0); }

  void RunGemm(GemmArgs args) {
    // With batch_size 1 the batch stride is unused, but oneDNN still infers the layout from it.
    if (args.batch_size == 1) {
      args.a.batch_stride = GetMatrixExtent(args.a, args.m, args.k);
      args.b.batch_stride = GetMatrixExtent(args.b, args.k, args.n);
    }
    const CacheKey cache_key = {args.batch_size,
                                args.m,
                                args.n,
                                args.k,
                                args.a.batch_stride,
                                args.a.row_stride,
                                args.a.column_stride,
                                args.b.batch_stride,
                                args.b.row_stride,
                                args.b.column_stride,
                                args.c_row_stride,
                                GetBytesPerElement(args.type),
                                GetBytesPerElement(args.c_type),
                                args.bias != nullptr,
                                args.accumulate,
                                args.epilogue == GemmEpilogue::kGelu,
                                args.packed_b != nullptr,
                                omp_get_max_threads()};
    auto position = entries_.find(cache_key);
    if (position == entries_.end()) {
      if (entries_.size() == kMaxCachedPrimitives) {
        entries_.erase(std::ranges::min_element(entries_, {},
                                                [](auto& entry) { return entry.second.last_use; }));
      }
      position = entries_.emplace(cache_key, Entry{MatmulPrimitive(args, engine_)}).first;
    }
    position->second.last_use = ++use_count_;
    position->second.primitive.Execute(args, stream_, scratchpad_);
  }

 private:
  using CacheKey = std::array<int64_t, 18>;
  struct Entry {
    MatmulPrimitive primitive;
    int64_t last_use = 0;
  };

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<CacheKey, Entry> entries_;
  int64_t use_count_ = 0;
  hwy::AlignedVector<char> scratchpad_;
};

const void* AdvancePointer(const void* data, int64_t element_count, DataType type) {
  return static_cast<const char*>(data) + element_count * GetBytesPerElement(type);
}

GemmArgs SelectBatchElement(GemmArgs args, int64_t index) {
  args.batch_size = 1;
  args.a.data = AdvancePointer(args.a.data, index * args.a.batch_stride, args.type);
  args.b.data = AdvancePointer(args.b.data, index * args.b.batch_stride, args.type);
  args.bias = AdvancePointer(args.bias, index * args.bias_batch_stride, args.type);
  args.c = static_cast<char*>(args.c) +
           index * args.m * args.c_row_stride * GetBytesPerElement(args.c_type);
  return args;
}

bool HasIsa(dnnl::cpu_isa isa) {
  const auto required_bits = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & required_bits) == required_bits;
}

}  // namespace

bool HasFastOneDnnBf16() { return HasIsa(dnnl::cpu_isa::avx512_core_bf16); }

int64_t GetPackedOperandBytes(DataType type, int64_t k, int64_t n) {
  if (type == DataType::kBFloat16 && !HasFastOneDnnBf16()) return 0;
  const PackedLayout& layout = GetPackedLayout(type, k, n);
  return IsBrgemm(layout.implementation) ? layout.descriptor.get_size() : 0;
}

void PackOneDnnOperand(DataType type, int64_t k, int64_t n, MatrixView b, void* packed_b) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  b.batch_stride = GetMatrixExtent(b, k, n);
  dnnl::memory source(MakeDescriptor(type, {1, k, n}, b), engine, const_cast<void*>(b.data));
  dnnl::memory destination(GetPackedLayout(type, k, n).descriptor, engine, packed_b);
  dnnl::stream stream(engine);
  dnnl::reorder(source, destination).execute(stream, source, destination);
  stream.wait();
}

bool TryRunKernel(const CpuContext& context, const GemmArgs& args) {
  if (args.type == DataType::kBFloat16 && !HasFastOneDnnBf16()) return false;
  // A post-op has no second output, and there is none for the derivative.
  if (args.gelu_input != nullptr) return false;
  // With only AVX2, matmul primitives reach 45% to 90% of peak FLOP/s, and sgemm 85% to 95%.
  const bool needs_matmul = args.packed_b != nullptr || args.epilogue != GemmEpilogue::kNone;
  if (!needs_matmul && HasIsa(dnnl::cpu_isa::avx2) && !HasIsa(dnnl::cpu_isa::avx512_core)) {
    RunSgemm(args);
    return true;
  }
  // Stacked weights run one at a time: the fast matmul supports only one bias for the whole batch.
  const bool has_stacked_weights =
      args.bias_batch_stride != 0 ||
      (args.b.batch_stride > args.k * args.n && args.k * args.n >= kMinUnbatchedWeightCount);
  if (args.batch_size > 1 && has_stacked_weights) {
    for (int64_t i = 0; i < args.batch_size; ++i)
      TryRunKernel(context, SelectBatchElement(args, i));
    return true;
  }
  thread_local PrimitiveCache cache;

  const bool is_weight_gradient = IsWeightGradient(args);
  int64_t GemmArgs::* const row_dimension = is_weight_gradient ? &GemmArgs::k : &GemmArgs::m;
  const int64_t weight_count = args.m * args.n * args.k / args.*row_dimension;
  if (args.batch_size > 1 || weight_count >= kMinUnchunkedWeightCount ||
      2 * weight_count * args.*row_dimension >= kMinUnchunkedFlops) {
    cache.RunGemm(args);
    return true;
  }
  int64_t first_row = 0;
  for (const int64_t row_multiple : kChunkRowMultiples) {
    GemmArgs chunk = args;
    chunk.*row_dimension = (args.*row_dimension - first_row) / row_multiple * row_multiple;
    if (chunk.*row_dimension == 0) continue;
    if (is_weight_gradient) {
      chunk.a.data = AdvancePointer(chunk.a.data, first_row * chunk.a.column_stride, chunk.type);
      chunk.b.data = AdvancePointer(chunk.b.data, first_row * chunk.b.row_stride, chunk.type);
    } else {
      chunk.a.data = AdvancePointer(chunk.a.data, first_row * chunk.a.row_stride, chunk.type);
      chunk.c = static_cast<char*>(chunk.c) +
                first_row * chunk.c_row_stride * GetBytesPerElement(chunk.c_type);
    }
    cache.RunGemm(chunk);
    first_row += chunk.*row_dimension;
  }
  return true;
}

}  // namespace baton::raw

#else

namespace baton::raw {

bool HasFastOneDnnBf16() { return false; }
int64_t GetPackedOperandBytes(DataType, int64_t, int64_t) { return 0; }
void PackOneDnnOperand(DataType, int64_t, int64_t, MatrixView, void*) {}
bool TryRunKernel(const CpuContext&, const GemmArgs&) { return false; }

}  // namespace baton::raw

#endif
