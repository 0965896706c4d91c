// Reads the tensors of a safetensors or torch.save file, without LibTorch.
// Nothing in a file is ever executed, and a corrupt file causes a UserError that names it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace baton {

enum class StoredDtype { kF64, kF32, kF16, kBf16, kI64, kI32, kI16, kI8, kU8, kBool };

// A tensor in a file, which stays open while the tensor exists. Its values occupy no memory.
struct LazyTensor {
  StoredDtype dtype;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements, none negative.
  // Reads all elements that `shape` and `strides` address into a new, aligned buffer, which starts
  // with the first one. Throws a UserError if they are damaged. Not thread-safe.
  std::function<std::shared_ptr<std::byte>()> read_data;
};

using LazyStateDict = std::map<std::string, LazyTensor>;

// `path` is a weight file, whose format is detected from its content, an index of weight files
// (*.index.json), or a model directory. In a directory it reads the first that exists of
// model.safetensors, model.safetensors.index.json, pytorch_model.bin and
// pytorch_model.bin.index.json. In a torch.save file the tensors may be nested under
// "model_state_dict" or "state_dict"; entries that are not tensors are skipped.
LazyStateDict OpenStateDict(const std::filesystem::path& path);

// Throws a UserError if the model directory holds a PEFT adapter, which transformers would apply.
void RejectPeftAdapter(const std::filesystem::path& directory);

}  // namespace baton
