#include "data/formats/random_access_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"

namespace baton {

RandomAccessFile::RandomAccessFile(std::FILE* file, std::string name)
    : file_(file, std::fclose), name_(std::move(name)) {
  if (!file_) throw UserError("cannot open {}: {}", name_, std::strerror(errno));
}

RandomAccessFile RandomAccessFile::CreateTemporary() {
  std::string name = std::filesystem::temp_directory_path() / "baton-XXXXXX";
  const int descriptor = mkstemp(name.data());
  RandomAccessFile file(descriptor < 0 ? nullptr : fdopen(descriptor, "w+b"), name);
  unlink(name.c_str());
  return file;
}

void RandomAccessFile::Append(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1 ||
      std::fflush(file_.get()) != 0) {
    throw UserError("cannot write {}: {} (TMPDIR sets the directory)", name_, std::strerror(errno));
  }
}

void RandomAccessFile::Read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(fileno(file_.get()), out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      throw UserError("cannot read {}: {}", name_,
                      count < 0 ? std::strerror(errno) : "the file was truncated");
    }
    out = out.subspan(count);
    offset += count;
  }
}

}  // namespace baton
