#include "model/formats/tensor_view.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace baton {
namespace {

constexpr std::array<DtypeInfo, 10> kDtypes = {{
    {StoredDtype::kF64, 8, "F64", "torch.DoubleStorage"},
    {StoredDtype::kF32, 4, "F32", "torch.FloatStorage"},
    {StoredDtype::kF16, 2, "F16", "torch.HalfStorage"},
    {StoredDtype::kBf16, 2, "BF16", "torch.BFloat16Storage"},
    {StoredDtype::kI64, 8, "I64", "torch.LongStorage"},
    {StoredDtype::kI32, 4, "I32", "torch.IntStorage"},
    {StoredDtype::kI16, 2, "I16", "torch.ShortStorage"},
    {StoredDtype::kI8, 1, "I8", "torch.CharStorage"},
    {StoredDtype::kU8, 1, "U8", "torch.ByteStorage"},
    {StoredDtype::kBool, 1, "BOOL", "torch.BoolStorage"},
}};

// Far above any real tensor, and low enough that sizes in bytes and their sums can't overflow.
constexpr int64_t kMaxElementCount = int64_t{1} << 48;

bool IsProductInRange(int64_t a, int64_t b) {
  return a >= 0 && b >= 0 && a <= kMaxElementCount / std::max<int64_t>(b, 1);
}

}  // namespace

std::optional<DtypeInfo> FindDtype(std::string_view name) {
  for (const DtypeInfo& dtype_info : kDtypes) {
    if (name == dtype_info.safetensors_name || name == dtype_info.torch_storage_class)
      return dtype_info;
  }
  return std::nullopt;
}

int64_t CountElements(const std::vector<int64_t>& shape) {
  if (shape.size() > kMaxDimensionCount) {
    throw UserError("it has more than the limit of {} dimensions", kMaxDimensionCount);
  }
  // Zero sizes are skipped so that an empty tensor's strides are in range too.
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (!IsProductInRange(size, count)) throw UserError("its shape {} is impossible", shape);
    count *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

LazyTensor MakeTensorView(const Storage& storage, const DtypeInfo& dtype_info, int64_t offset,
                          std::vector<int64_t> shape, std::vector<int64_t> strides) {
  const bool is_empty = CountElements(shape) == 0;
  bool is_in_bounds = IsProductInRange(offset, 1) && strides.size() == shape.size();
  int64_t last_offset = offset;
  for (size_t axis = 0; is_in_bounds && axis < shape.size(); ++axis) {
    const int64_t max_index = std::max<int64_t>(shape[axis] - 1, 0);
    is_in_bounds = IsProductInRange(strides[axis], max_index);
    if (is_in_bounds) last_offset += strides[axis] * max_index;
  }
  if (!is_in_bounds ||
      (!is_empty && last_offset >= storage.size_bytes / dtype_info.element_bytes)) {
    throw UserError("its shape {}, strides {} and offset {} don't fit its {} stored bytes", shape,
                    strides, offset, storage.size_bytes);
  }
  const int64_t byte_offset = is_empty ? 0 : offset * dtype_info.element_bytes;
  const size_t size_bytes = is_empty ? 0 : (last_offset - offset + 1) * dtype_info.element_bytes;
  const auto read_data = [storage, byte_offset, size_bytes] {
    // Not make_shared_for_overwrite(), which aligns the array only for std::byte.
    const std::shared_ptr<std::byte[]> data =
        std::make_unique_for_overwrite<std::byte[]>(size_bytes);
    storage.read_bytes(byte_offset, {data.get(), size_bytes});
    return std::shared_ptr<std::byte>(data, data.get());
  };
  return {dtype_info.dtype, std::move(shape), std::move(strides), read_data};
}

}  // namespace baton
