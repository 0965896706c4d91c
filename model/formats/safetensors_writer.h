// Writing safetensors one tensor at a time, without LibTorch.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/files.h"

namespace baton {

// Writes a temporary file, which Commit() renames to `path`. Write errors throw a UserError.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    std::vector<int64_t> shape;
  };

  // Writes the header. All tensors are fp64 if `is_fp64`, and otherwise fp32.
  SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                    bool is_fp64);

  // Writes the contiguous elements of the next of `entries`.
  void AppendTensor(const void* data, int64_t size_bytes);
  void Commit();

 private:
  void ThrowIfFailed() const;

  std::string path_;
  AtomicFile target_;
  std::ofstream file_;
  std::vector<int64_t> tensor_sizes_;  // In bytes.
  size_t written_count_ = 0;
};

}  // namespace baton
