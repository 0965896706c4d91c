#include "base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <format>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/paths.h"
#include "base/text_bytes.h"

namespace baton {
namespace fs = std::filesystem;

void ThrowIfExists(const std::filesystem::path& path) {
  ThrowIfDanglingSymlink(path);
  if (std::filesystem::exists(path))
    throw UserError("{} exists already; remove it first", path.string());
}

void SyncToDisk(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // EINVAL: some network file systems can't sync a directory.
  const bool is_synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const int error_number = errno;
  if (descriptor >= 0) close(descriptor);
  if (!is_synced)
    throw UserError("cannot write {}: {}", path.string(), std::strerror(error_number));
}

std::ifstream OpenFile(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw UserError("cannot read {}: {}", path.string(), std::strerror(errno));
  if (fs::is_directory(path)) throw UserError("cannot read {}: it is a directory", path.string());
  return file;
}

std::string ReadTextFile(const fs::path& path, int64_t max_bytes) {
  std::ifstream file = OpenFile(path);
  const auto check_size = [&](int64_t size_bytes) {
    if (size_bytes > max_bytes)
      throw UserError("{} is larger than the limit of {} bytes", path.string(), max_bytes);
  };
  if (fs::is_regular_file(path)) check_size(fs::file_size(path));
  std::string text;
  std::string chunk(1 << 16, '\0');
  while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
    text.append(chunk, 0, file.gcount());
    check_size(std::ssize(text));
  }
  if (file.bad()) throw UserError("cannot read {}: {}", path.string(), std::strerror(errno));
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  ThrowIfBinaryFormat(path, text);
  return text;
}

AtomicFile::AtomicFile(fs::path path)
    : path_(std::move(path)),
      temporary_path_(std::format("{}.{:08x}.tmp", path_.string(), std::random_device()())) {
  ThrowIfDanglingSymlink(path_);
  if (std::error_code ignored; fs::is_other(path_, ignored))
    throw UserError("cannot write {}: it is a device or a pipe, not a file", path_.string());
}

AtomicFile::~AtomicFile() {
  std::error_code ignored;
  fs::remove(temporary_path_, ignored);
}

void AtomicFile::Commit() {
  SyncToDisk(temporary_path_);
  std::error_code error;
  fs::rename(temporary_path_, path_, error);
  if (error) throw UserError("cannot write {}: {}", path_.string(), error.message());
  SyncToDisk(fs::absolute(path_).parent_path());
}

void WriteFileAtomically(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  std::ofstream out(file.temporary_path(), std::ios::binary);
  out << content;
  out.close();
  if (!out) throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  file.Commit();
}

}  // namespace baton
