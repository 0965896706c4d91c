// Reads a whole weight file into memory, which only tests do.
#pragma once

#include "model/formats/state_dict.h"

namespace baton {

// A LazyTensor with the result of its read_data().
struct StoredTensor {
  StoredDtype dtype;
  std::vector<int64_t> shape, strides;
  std::shared_ptr<const std::byte> data;
};

using StateDict = std::map<std::string, StoredTensor>;

inline StateDict ReadStateDict(const std::filesystem::path& path) {
  StateDict state_dict;
  for (const auto& [name, tensor] : OpenStateDict(path))
    state_dict[name] = {tensor.dtype, tensor.shape, tensor.strides, tensor.read_data()};
  return state_dict;
}

}  // namespace baton
