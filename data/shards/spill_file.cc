#include "data/shards/spill_file.h"

#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "base/files.h"

namespace baton {

SpillFile::SpillFile(const DataCache& cache) : directory_(cache.GetWritableDirectory()) {
  const AtomicFile file(directory_ / "spill");  // Its destructor unlinks the temporary file.
  stream_.open(file.temporary_path(),
               std::ios::binary | std::ios::in | std::ios::out | std::ios::trunc);
  ThrowIfFailed();
}

void SpillFile::Append(std::span<const std::byte> bytes) {
  stream_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush();
  ThrowIfFailed();
}

void SpillFile::Read(int64_t offset, std::span<std::byte> out) {
  stream_.seekg(offset).read(reinterpret_cast<char*>(out.data()), std::ssize(out));
  ThrowIfFailed();
}

void SpillFile::ThrowIfFailed() const {
  if (stream_) return;
  throw UserError("cannot use a temporary file in {}: {}; {}", directory_.string(),
                  std::strerror(errno), kCacheHint);
}

}  // namespace baton
