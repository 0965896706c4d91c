// One immutable entry of a DataCache:
//
//   payload | summary | Footer
//
// The payload is memory-mapped on demand. The summary is a few bytes that are read when the file is
// opened. Writers of one entry produce the same content, so they need no lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/digest.h"
#include "base/files.h"
#include "data/shards/data_cache.h"
#include "data/shards/serialize.h"

namespace baton {

class Claim;

// All methods throw a UserError if the cache cannot be written.
class CacheFileWriter {
 public:
  explicit CacheFileWriter(const std::filesystem::path& path);

  // Appends to the payload.
  void Append(std::string_view bytes);
  // Makes the file appear atomically, unless another writer has completed it first.
  void Commit(std::string_view summary);

 private:
  void ThrowIfFailed() const;

  std::filesystem::path path_;
  AtomicFile file_;
  std::ofstream stream_;
  Digest checksum_;
  int64_t payload_bytes_ = 0;
};

class CacheFile {
 public:
  // Writes the payload, and returns the summary.
  using Builder = std::function<std::string(CacheFileWriter&)>;
  enum class Verification {
    kIfModified,  // Verifies the checksum only if the file was modified or copied.
    kAlways,
  };

  // Returns std::nullopt if the file is missing or corrupt.
  static std::optional<CacheFile> Open(const DataCache& cache, const std::filesystem::path& path,
                                       Verification verification = Verification::kIfModified);
  // Builds the file under `claim` and opens it. Returns std::nullopt if another process holds the
  // claim or has taken it over.
  static std::optional<CacheFile> TryBuild(const DataCache& cache,
                                           const std::filesystem::path& path, const Builder& build,
                                           Claim& claim);
  // Opens the file, after building it or waiting for another process to do so if necessary.
  static CacheFile OpenOrBuild(const DataCache& cache, const std::filesystem::path& path,
                               const Builder& build);

  int64_t payload_bytes() const { return payload_bytes_; }
  const std::string& summary() const { return summary_; }
  // Fills `out` from byte `offset` of the payload. Thread-safe.
  void Read(int64_t offset, std::span<std::byte> out) const;

 private:
  std::shared_ptr<MappingPool> mapping_pool_;
  std::string path_;
  int64_t payload_bytes_ = 0;
  std::string summary_;
};

}  // namespace baton
