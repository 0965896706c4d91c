// A safetensors file is the header's length in 8 little-endian bytes, the header in JSON, and
// then the tensors, row-major, each at the range of bytes that the header gives for it.
#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "model/formats/header_json.h"
#include "model/formats/readers.h"
#include "model/formats/tensor_view.h"

namespace baton {
namespace {

static_assert(std::endian::native == std::endian::little);

// The file is not memory-mapped, since the pages of all tensors read so far would stay resident.
Storage OpenStorage(const std::filesystem::path& path) {
  const auto file = std::make_shared<std::ifstream>(OpenFile(path));
  const auto read_bytes = [file](int64_t offset, std::span<std::byte> destination) {
    file->clear();
    if (!file->seekg(offset).read(reinterpret_cast<char*>(destination.data()),
                                  std::ssize(destination))) {
      throw UserError(
          "{}", file->eof() ? "it was truncated while it was being read" : std::strerror(errno));
    }
  };
  return {read_bytes, static_cast<int64_t>(std::filesystem::file_size(path))};
}

Storage SliceStorage(const Storage& storage, int64_t begin, int64_t end) {
  const auto read_bytes = [storage, begin](int64_t offset, std::span<std::byte> destination) {
    storage.read_bytes(begin + offset, destination);
  };
  return {read_bytes, end - begin};
}

std::vector<int64_t> ParseIntegerList(const nlohmann::json& list) {
  if (!list.is_array() || !std::ranges::all_of(list, &nlohmann::json::is_number_unsigned)) {
    throw UserError("its shape and data_offsets must be lists of non-negative integers");
  }
  return list.get<std::vector<int64_t>>();
}

// Reads one header entry, and subtracts its size from `remaining_bytes`: the tensors must not
// overlap, so their sizes sum to at most the size of `data`.
LazyTensor ReadEntry(nlohmann::json& entry, const Storage& data, int64_t& remaining_bytes) {
  if (!entry.is_object() || !entry["dtype"].is_string()) throw UserError("it has no dtype");
  const auto dtype = entry["dtype"].get<std::string>();
  const std::optional<DtypeInfo> dtype_info = FindDtype(dtype);
  if (!dtype_info)
    throw UserError("its type {} isn't supported; save it as F32, F16 or BF16", dtype);

  const std::vector<int64_t> shape = ParseIntegerList(entry["shape"]);
  const std::vector<int64_t> range = ParseIntegerList(entry["data_offsets"]);
  const int64_t size_bytes = CountElements(shape) * dtype_info->element_bytes;
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] ||
      range[1] - range[0] != size_bytes) {
    throw UserError("its data_offsets don't span the {} bytes of its shape", size_bytes);
  }
  if (range[1] > data.size_bytes)
    throw UserError("the file is cut short before its end; fetch it again");
  remaining_bytes -= size_bytes;
  if (remaining_bytes < 0) throw UserError("the tensors overlap");

  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return MakeTensorView(SliceStorage(data, range[0], range[1]), *dtype_info, 0, shape, strides);
}

// Verifies that the tensors cover the data without gaps or overlaps, as the format requires. A
// corrupt offset could otherwise address another tensor's bytes.
void ValidateContiguousRanges(const nlohmann::json& header, int64_t size_bytes) {
  std::vector<std::vector<int64_t>> ranges = {{size_bytes, size_bytes}};
  for (const nlohmann::json& entry : header)
    ranges.push_back(ParseIntegerList(entry.at("data_offsets")));
  std::ranges::sort(ranges);
  int64_t end = 0;
  for (const std::vector<int64_t>& range : ranges) {
    if (range[0] != end) throw UserError("its tensors leave a gap or overlap at byte {}", end);
    end = range[1];
  }
}

}  // namespace

LazyStateDict OpenSafetensors(const std::filesystem::path& path) {
  const Storage file = OpenStorage(path);
  uint64_t header_bytes = 0;
  file.read_bytes(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > kMaxHeaderBytes) {
    throw UserError("its header is larger than the limit of {} bytes", kMaxHeaderBytes);
  }
  const auto data_offset = static_cast<int64_t>(sizeof header_bytes + header_bytes);
  if (data_offset > file.size_bytes)
    throw UserError("it is cut short within its header; fetch it again");
  std::string header_text(header_bytes, '\0');
  file.read_bytes(sizeof header_bytes, std::as_writable_bytes(std::span(header_text)));
  nlohmann::json header = ParseHeaderJson(header_text);
  header.erase("__metadata__");

  const Storage data = SliceStorage(file, data_offset, file.size_bytes);
  int64_t remaining_bytes = data.size_bytes;
  LazyStateDict state_dict;
  for (const auto& entry : header.items()) {
    try {
      state_dict.emplace(entry.key(), ReadEntry(entry.value(), data, remaining_bytes));
    } catch (const UserError& error) {
      throw UserError("tensor {}: {}", entry.key(), error.what());
    }
  }
  ValidateContiguousRanges(header, data.size_bytes);
  return state_dict;
}

}  // namespace baton
