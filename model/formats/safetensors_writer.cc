#include "model/formats/safetensors_writer.h"

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/logging.h"
#include "model/formats/tensor_view.h"

namespace baton {

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path,
                                     const std::vector<Entry>& entries, bool is_fp64)
    : path_(path), target_(path), file_(target_.temporary_path(), std::ios::binary) {
  ThrowIfFailed();
  nlohmann::json header_json = {{"__metadata__", {{"format", "pt"}}}};
  for (int64_t offset = 0; const auto& [name, shape] : entries) {
    const int64_t size_bytes = CountElements(shape) * (is_fp64 ? 8 : 4);
    header_json[name] = {{"dtype", is_fp64 ? "F64" : "F32"},
                         {"shape", shape},
                         {"data_offsets", {offset, offset + size_bytes}}};
    tensor_sizes_.push_back(size_bytes);
    offset += size_bytes;
  }
  std::string header = header_json.dump();
  header.resize((header.size() + 7) / 8 * 8, ' ');  // The padding aligns the tensor data.
  const uint64_t header_bytes = header.size();
  file_.write(reinterpret_cast<const char*>(&header_bytes), sizeof(header_bytes)) << header;
  ThrowIfFailed();
}

void SafetensorsWriter::AppendTensor(const void* data, int64_t size_bytes) {
  CHECK_EQ(size_bytes, tensor_sizes_.at(written_count_))
      << "tensor " << written_count_ << " of " << path_ << " differs from its header entry";
  file_.write(static_cast<const char*>(data), size_bytes);
  ThrowIfFailed();
  ++written_count_;
}

void SafetensorsWriter::Commit() {
  CHECK_EQ(written_count_, tensor_sizes_.size()) << path_ << " lacks tensors of its header";
  file_.close();
  ThrowIfFailed();
  target_.Commit();
}

void SafetensorsWriter::ThrowIfFailed() const {
  if (!file_) throw UserError("cannot write {}: {}", path_, std::strerror(errno));
}

}  // namespace baton
