#include "base/file_memo.h"

#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <format>
#include <limits>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// A second write within the file system's timestamp resolution would leave ctime unchanged.
constexpr int64_t kMinAgeSeconds = 2;
constexpr size_t kChecksumBytes = 64;

std::string ReadFileSignature(const fs::path& path) {
  struct stat status{};
  struct statfs file_system{};
  if (stat(path.c_str(), &status) != 0 || statfs(path.c_str(), &file_system) != 0) return "";
  return GetFileSignature(status, file_system.f_type);
}

// An entry has a checksum, so it need not be synced to disk.
void WriteMemoEntry(const fs::path& path, std::string_view content) {
  const AtomicFile file(path);
  std::ofstream(file.temporary_path(), std::ios::binary) << content;
  std::error_code ignored;
  fs::rename(file.temporary_path(), path, ignored);
}

}  // namespace

std::string GetFileSignature(const struct stat& status, int64_t file_system_type) {
  const timespec &changed = status.st_ctim, &modified = status.st_mtim;
  if (!S_ISREG(status.st_mode) || std::time(nullptr) - changed.tv_sec < kMinAgeSeconds) return "";
  if (file_system_type != kLustreFileSystemType && changed.tv_nsec == 0 &&
      changed.tv_sec == modified.tv_sec)
    return "";
  return std::format("{} {} {}.{} {}.{}", status.st_ino, status.st_size, modified.tv_sec,
                     modified.tv_nsec, changed.tv_sec, changed.tv_nsec);
}

bool CanMemoize(const fs::path& path, const fs::path& memo_directory) {
  if (ReadFileSignature(path).empty()) return false;
  std::error_code ignored;
  fs::create_directories(memo_directory, ignored);
  return access(memo_directory.c_str(), W_OK) == 0;
}

std::string MemoizeByFile(const fs::path& path, std::string_view kind,
                          const fs::path& memo_directory,
                          const std::function<std::string()>& compute) {
  const std::string signature = ReadFileSignature(path);
  if (signature.empty()) return compute();
  // An entry is a checksum of the signature and the result, followed by the result.
  const fs::path entry_path =
      memo_directory /
      Digest().Update(kind).Update(fs::canonical(path).string()).FinalizeHex().substr(0, 32);
  const auto get_checksum = [&](std::string_view result) {
    return Digest().Update(signature).Update(result).FinalizeHex();
  };
  try {
    const std::string stored = ReadTextFile(entry_path, std::numeric_limits<int64_t>::max());
    std::string result = stored.substr(std::min(kChecksumBytes, stored.size()));
    if (stored.starts_with(get_checksum(result))) return result;
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): a missing entry is computed.
  }
  std::string result = compute();
  try {
    CreateDirectories(memo_directory);
    WriteMemoEntry(entry_path, get_checksum(result) + result);
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): the next call computes it again.
  }
  return result;
}

std::string HashFile(const fs::path& path, int64_t byte_count,
                     const std::function<void()>& on_block) {
  std::ifstream stream = OpenFile(path);
  Digest digest;
  int64_t remaining_bytes = byte_count < 0 ? std::numeric_limits<int64_t>::max() : byte_count;
  std::string chunk(std::min<int64_t>(remaining_bytes, 1 << 18), '\0');
  while (stream.read(chunk.data(), std::min(remaining_bytes, std::ssize(chunk))).gcount() > 0) {
    digest.Update(std::string_view(chunk).substr(0, stream.gcount()));
    remaining_bytes -= stream.gcount();
    if (on_block) on_block();
  }
  return digest.FinalizeHex();
}

}  // namespace baton
