// How many equally shaped matrices Muon (optim/muon.h) orthogonalizes at once.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace baton {

// Bounds the temporaries, which take about three times the memory of a batch's gradient.
inline constexpr int64_t kMaxMuonBatchElementCount = int64_t{1} << 26;

inline int64_t GetMaxMuonBatchSize(std::span<const int64_t> matrix_shape,
                                   int64_t max_element_count = kMaxMuonBatchElementCount) {
  return std::max<int64_t>(1, max_element_count / matrix_shape[0] / matrix_shape[1]);
}

}  // namespace baton
