// A temporary file that several threads read at arbitrary offsets with pread(), without mapping it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>

namespace baton {

// All methods throw a UserError for I/O errors.
class RandomAccessFile {
 public:
  // Creates an empty, already unlinked file in $TMPDIR, so even a killed process leaves no file.
  static RandomAccessFile CreateTemporary();

  void Append(std::span<const std::byte> bytes);
  // Fills all of `out` from byte `offset`. Thread-safe.
  void Read(int64_t offset, std::span<std::byte> out) const;

 private:
  RandomAccessFile(std::FILE* file, std::string name);

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::string name_;
};

}  // namespace baton
