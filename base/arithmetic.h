// Integer arithmetic that the standard library lacks.
#pragma once

#include <cstdint>

namespace baton {

// Divides and rounds up. Requires `dividend` >= 0 and `divisor` > 0.
constexpr int64_t CeilDivide(int64_t dividend, int64_t divisor) {
  return (dividend + divisor - 1) / divisor;
}

}  // namespace baton
