// Temporary storage in the cache directory, since $TMPDIR is often small or in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>

#include "data/shards/data_cache.h"

namespace baton {

// The file is unlinked at once, so even a killed process leaves none. All methods throw a UserError
// for I/O errors.
class SpillFile {
 public:
  explicit SpillFile(const DataCache& cache);

  // Must precede all reads.
  void Append(std::span<const std::byte> bytes);
  void Read(int64_t offset, std::span<std::byte> out);

 private:
  void ThrowIfFailed() const;

  std::filesystem::path directory_;
  std::fstream stream_;
};

}  // namespace baton
