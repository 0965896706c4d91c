#include "data/shards/cache_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <thread>

#include "base/error.h"
#include "base/file_memo.h"
#include "base/logging.h"
#include "base/paths.h"
#include "data/shards/claim.h"
#include "data/shards/mapping_pool.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// A smaller file is verified whenever it is opened, so it need not be synced to disk.
constexpr int64_t kMinTrustedBytes = 32 << 10;

struct Footer {
  int64_t payload_bytes = 0;
  int64_t summary_bytes = 0;
  // A time before the file was written, in seconds, to which its mtime is set. While the two are
  // equal, the file has not been modified, which even a reader of a read-only cache can tell.
  int64_t timestamp = 0;
  std::array<char, 64> checksum{};  // SHA-256 of all preceding bytes.
};

void SetModificationTime(const fs::path& path, int64_t seconds) {
  const std::array<timespec, 2> times = {{{.tv_nsec = UTIME_OMIT}, {.tv_sec = seconds}}};
  utimensat(AT_FDCWD, path.c_str(), times.data(), 0);  // A failure only costs verifications.
}

// A small file is read through the open `stream`, since opening it costs more than hashing it.
std::string HashCacheFile(std::ifstream& stream, const fs::path& path, int64_t byte_count) {
  if (byte_count > 2 * kMinTrustedBytes) return HashFile(path, byte_count);
  std::string bytes(byte_count, '\0');
  stream.seekg(0).read(bytes.data(), byte_count);
  return Digest().Update(bytes).FinalizeHex();
}

fs::path CreateParentDirectory(const fs::path& path) try {
  CreateDirectories(path.parent_path());
  return path;
} catch (const UserError& error) {
  throw UserError("{}; {}", error.what(), kCacheHint);
}

}  // namespace

CacheFileWriter::CacheFileWriter(const fs::path& path)
    : path_(CreateParentDirectory(path)),
      file_(path),
      stream_(file_.temporary_path(), std::ios::binary) {
  ThrowIfFailed();
}

void CacheFileWriter::Append(std::string_view bytes) {
  stream_ << bytes;
  ThrowIfFailed();
  checksum_.Update(bytes);
  payload_bytes_ += std::ssize(bytes);
}

void CacheFileWriter::Commit(std::string_view summary) {
  Footer footer{payload_bytes_, std::ssize(summary), std::time(nullptr) - 2};
  Append(summary);
  Append(ViewValueBytes(footer).substr(0, offsetof(Footer, checksum)));
  stream_ << checksum_.FinalizeHex();
  stream_.close();
  ThrowIfFailed();
  // The temporary file is gone if another process has taken over this one's claim.
  std::error_code error;
  try {
    if (payload_bytes_ >= kMinTrustedBytes) SyncToDisk(file_.temporary_path());
  } catch (const UserError&) {
    if (fs::exists(file_.temporary_path(), error)) throw;
  }
  SetModificationTime(file_.temporary_path(), footer.timestamp);
  // On NFS, replacing a file invalidates other hosts' mappings of it, so a valid file is kept.
  if (CacheFile::Open(DataCache(), path_, CacheFile::Verification::kAlways)) return;
  fs::rename(file_.temporary_path(), path_, error);
  if (error && error != std::errc::no_such_file_or_directory)
    throw UserError("cannot write {}: {}; {}", path_.string(), error.message(), kCacheHint);
}

void CacheFileWriter::ThrowIfFailed() const {
  if (!stream_)
    throw UserError("cannot write {}: {}; {}", path_.string(), std::strerror(errno), kCacheHint);
}

std::optional<CacheFile> CacheFile::Open(const DataCache& cache, const fs::path& path,
                                         Verification verification) {
  std::ifstream stream(path, std::ios::binary);
  struct stat status{};
  if (!stream || stat(path.c_str(), &status) != 0) return std::nullopt;
  const int64_t footer_offset = status.st_size - int64_t{sizeof(Footer)};
  Footer footer;
  if (!stream.seekg(footer_offset).read(reinterpret_cast<char*>(&footer), sizeof(footer)) ||
      footer.payload_bytes < 0 || footer.payload_bytes > footer_offset ||
      footer.summary_bytes != footer_offset - footer.payload_bytes)
    return std::nullopt;
  const bool is_modified = status.st_mtim.tv_sec != footer.timestamp || status.st_mtim.tv_nsec != 0;
  if (is_modified || verification == Verification::kAlways || footer_offset < kMinTrustedBytes) {
    if (HashCacheFile(stream, path, footer_offset + offsetof(Footer, checksum)) !=
        ViewBytes<char>(footer.checksum))
      return std::nullopt;
    if (is_modified) SetModificationTime(path, footer.timestamp);
  }
  CacheFile file;
  file.mapping_pool_ = cache.mapping_pool();
  file.path_ = path;
  file.payload_bytes_ = footer.payload_bytes;
  file.summary_.resize(footer.summary_bytes);
  if (!stream.seekg(footer.payload_bytes).read(file.summary_.data(), footer.summary_bytes))
    return std::nullopt;
  return file;
}

std::optional<CacheFile> CacheFile::TryBuild(const DataCache& cache, const fs::path& path,
                                             const Builder& build, Claim& claim) {
  if (!claim.TryAcquire()) return std::nullopt;
  // The previous holder of the claim may have completed the file since the caller looked.
  std::optional<CacheFile> file = Open(cache, path, Verification::kAlways);
  if (!file) {
    VLOG(1) << "building the cache file " << path;
    CacheFileWriter writer(path);
    writer.Commit(build(writer));
    file = Open(cache, path);
  }
  claim.Release();
  return file;
}

CacheFile CacheFile::OpenOrBuild(const DataCache& cache, const fs::path& path,
                                 const Builder& build) {
  if (std::optional<CacheFile> file = Open(cache, path)) return std::move(*file);
  const fs::path writable_path =
      cache.GetWritableDirectory() / path.lexically_relative(cache.directory());
  for (Claim claim(writable_path);; std::this_thread::sleep_for(kClaimPollInterval)) {
    std::optional<CacheFile> file = Open(cache, writable_path);
    if (!file) file = TryBuild(cache, writable_path, build, claim);
    if (file) return std::move(*file);
    cache.ReportProgress();
  }
}

void CacheFile::Read(int64_t offset, std::span<std::byte> out) const {
  CHECK(offset >= 0 && offset + std::ssize(out) <= payload_bytes_)
      << "reading " << out.size() << " bytes at offset " << offset << " of the " << payload_bytes_
      << " in " << path_;
  if (!out.empty()) mapping_pool_->Read(path_, offset, out);
}

}  // namespace baton
