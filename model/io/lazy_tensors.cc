#include "model/io/lazy_tensors.h"

#include <ATen/ATen.h>

#include <map>
#include <optional>

#include "base/error.h"

namespace baton {
namespace {

std::optional<at::ScalarType> FindFloatType(StoredDtype dtype) {
  using enum StoredDtype;
  const std::map<StoredDtype, at::ScalarType> scalar_types = {
      {kF64, at::kDouble}, {kF32, at::kFloat}, {kF16, at::kHalf}, {kBf16, at::kBFloat16}};
  return scalar_types.contains(dtype) ? std::optional(scalar_types.at(dtype)) : std::nullopt;
}

}  // namespace

const std::string* FindTensorName(const LazyStateDict& tensors, const std::string& name) {
  const std::string dotted_name = "." + name;
  for (const auto& [stored, tensor] : tensors) {
    if (stored == name || stored.ends_with(dotted_name)) return &stored;
  }
  return nullptr;
}

void RequireFloatTensor(const std::string& path, const std::string& name, const LazyTensor& tensor,
                        at::IntArrayRef expected_shape) {
  if (!FindFloatType(tensor.dtype)) {
    throw UserError(
        "{}: {} holds integers; quantised weights are not supported, so use the model's "
        "unquantised ones",
        path, name);
  }
  if (tensor.shape != expected_shape.vec()) {
    throw UserError(
        "{}: {} has the shape {}, but the model's configuration needs {}; check that config.json "
        "belongs to these weights",
        path, name, tensor.shape, expected_shape.vec());
  }
}

at::Tensor ReadFloatTensor(const LazyTensor& tensor) {
  const std::shared_ptr<std::byte> data = tensor.read_data();
  // The deleter owns `data`.
  return at::from_blob(
      data.get(), tensor.shape, tensor.strides, [data](void*) {},
      at::TensorOptions(FindFloatType(tensor.dtype).value()));
}

}  // namespace baton
