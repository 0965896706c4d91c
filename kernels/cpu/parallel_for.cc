#include "kernels/cpu/parallel_for.h"

#include <hwy/aligned_allocator.h>
#include <omp.h>

#include <algorithm>

namespace baton::raw {
namespace {

// Processing this many elements takes about as long as waking a thread.
constexpr int64_t kMinElementsPerThread = 16384;

int64_t GetChunkCount(int64_t item_count, int64_t elements_per_item) {
  const int64_t max_chunk_count =
      std::min(item_count, item_count * elements_per_item / kMinElementsPerThread);
  return std::clamp<int64_t>(max_chunk_count, 1, omp_get_max_threads());
}

template <typename Body>
void ForEachChunk(int64_t chunk_count, int64_t item_count, const Body& body) {
  if (chunk_count == 1) return body(0, 0, item_count);
#pragma omp parallel for schedule(static, 1)
  for (int64_t chunk = 0; chunk < chunk_count; ++chunk) {
    body(chunk, item_count * chunk / chunk_count, item_count * (chunk + 1) / chunk_count);
  }
}

}  // namespace

void ParallelFor(int64_t item_count, int64_t elements_per_item,
                 const std::function<void(int64_t, int64_t)>& body) {
  ForEachChunk(GetChunkCount(item_count, elements_per_item), item_count,
               [&](int64_t /*chunk*/, int64_t begin, int64_t end) { body(begin, end); });
}

void ParallelForWithColumnSums(int64_t row_count, int64_t column_count,
                               std::initializer_list<float*> totals,
                               const std::function<void(int64_t, int64_t, float*)>& body) {
  const int64_t chunk_count = GetChunkCount(row_count, column_count);
  // Round up to whole pages, or hardware prefetching would cause false sharing between threads.
  const int64_t stride = hwy::RoundUpTo(totals.size() * column_count, 1024);
  hwy::AlignedVector<float> partials(chunk_count * stride);
  ForEachChunk(chunk_count, row_count, [&](int64_t chunk, int64_t begin, int64_t end) {
    body(begin, end, &partials[chunk * stride]);
  });
  for (int64_t chunk = 0; chunk < chunk_count; ++chunk) {
    const float* partial = &partials[chunk * stride];
    for (float* total : totals) {
      if (total != nullptr) {
        std::transform(total, total + column_count, partial, total, std::plus<>());
      }
      partial += column_count;
    }
  }
}

}  // namespace baton::raw
