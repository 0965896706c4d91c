// Partitions a kernel's rows over OpenMP threads. The partition depends only on the sizes and the
// thread count, and partial sums are added in a fixed order, so results are bitwise reproducible.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>

namespace baton::raw {

// Calls body(begin, end) in parallel on ranges that partition [0, item_count). `elements_per_item`
// estimates the cost of one item; small jobs run on the calling thread.
void ParallelFor(int64_t item_count, int64_t elements_per_item,
                 const std::function<void(int64_t, int64_t)>& body);

// ParallelFor() with a reduction over rows. Each call of body(begin, end, partial_sums) accumulates
// into a private zeroed buffer [totals.size(), column_count]. Row i of every buffer is then added
// to totals[i] [column_count], unless that is null.
void ParallelForWithColumnSums(int64_t row_count, int64_t column_count,
                               std::initializer_list<float*> totals,
                               const std::function<void(int64_t, int64_t, float*)>& body);

}  // namespace baton::raw
