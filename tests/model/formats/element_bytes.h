#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "tests/support/state_dict.h"

namespace baton::test {

// Returns the bytes of a tensor's elements in row-major order, gathered through its strides.
inline std::string GatherElementBytes(const StoredTensor& tensor, size_t axis = 0,
                                      int64_t offset = 0) {
  constexpr std::array<size_t, 10> kElementBytes = {8, 4, 2, 2, 8, 4, 2, 1, 1, 1};
  const size_t element_bytes = kElementBytes.at(static_cast<size_t>(tensor.dtype));
  if (axis == tensor.shape.size()) {
    return {reinterpret_cast<const char*>(tensor.data.get()) + offset * element_bytes,
            element_bytes};
  }
  std::string bytes;
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    bytes += GatherElementBytes(tensor, axis + 1, offset + i * tensor.strides[axis]);
  }
  return bytes;
}

}  // namespace baton::test
