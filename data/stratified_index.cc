#include "data/stratified_index.h"

#include <numbers>
#include <numeric>

#include "base/logging.h"

namespace baton {

int64_t GetStratifiedIndex(int64_t count, int64_t index) {
  CHECK(count > 0 && index >= 0) << "cannot select index " << index << " of " << count << " items";
  // A stride near count / phi spreads most evenly, and one coprime to `count` visits every value.
  auto stride = static_cast<int64_t>(static_cast<double>(count) / std::numbers::phi);
  while (std::gcd(stride, count) != 1) ++stride;
  return (count / 2 + index % count * stride) % count;
}

}  // namespace baton
