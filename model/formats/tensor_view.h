// Shared by the readers of both formats: a tensor as a bounds-checked view of a storage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/json/nesting_depth.h"
#include "model/formats/state_dict.h"

namespace baton {

// The size limit of a safetensors header, a pickle or an index of weight files. A model of a
// thousand tensors needs about 100 kB.
inline constexpr int64_t kMaxHeaderBytes = 8 << 20;
inline constexpr int kMaxDimensionCount = 16;

// A range of bytes in a file.
struct Storage {
  // Fills `destination` with the bytes from `offset`, or throws a UserError.
  std::function<void(int64_t offset, std::span<std::byte> destination)> read_bytes;
  int64_t size_bytes = 0;
};

struct DtypeInfo {
  StoredDtype dtype;
  int64_t element_bytes;
  std::string_view safetensors_name;
  std::string_view torch_storage_class;
};

// Looks up a dtype by its safetensors name or its torch storage class.
std::optional<DtypeInfo> FindDtype(std::string_view name);

// Returns the product of `shape`. Throws a UserError for a negative size, too many dimensions or a
// count that overflows.
int64_t CountElements(const std::vector<int64_t>& shape);

// Returns the tensor that starts `offset` elements into `storage`. Throws a UserError if any of its
// elements is out of bounds.
LazyTensor MakeTensorView(const Storage& storage, const DtypeInfo& dtype_info, int64_t offset,
                          std::vector<int64_t> shape, std::vector<int64_t> strides);

}  // namespace baton
