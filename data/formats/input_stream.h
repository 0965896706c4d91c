// The bytes of a file or a pipe, decompressed if they are gzip, zstd, xz or bzip2.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace baton {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Returns `file` without a final .gz, .zst, .zstd, .xz or .bz2 in any letter case.
std::filesystem::path RemoveCompressionSuffix(const std::filesystem::path& file);

// Returns true if the regular file `path` starts like compressed data, so that reading it from an
// offset costs as much as reading it up to there.
bool IsCompressed(const std::filesystem::path& path);

class Decompressor;

// All methods throw a UserError for I/O errors and for truncated or corrupt compressed data.
class InputStream {
 public:
  // Detects compression from the content. Throws a UserError for a known binary format.
  explicit InputStream(std::filesystem::path path);
  // Reads only `bytes`, which are the decompressed content of `path` from `offset`.
  InputStream(std::filesystem::path path, std::string bytes, int64_t offset);
  InputStream(InputStream&&) noexcept;
  InputStream& operator=(InputStream&&) noexcept;
  ~InputStream();

  const std::filesystem::path& path() const { return path_; }
  // The offset of the next byte in the decompressed data.
  int64_t offset() const { return offset_; }

  // Returns at least the next `min_bytes`, or all that remain, without consuming them. The view is
  // valid until the next call of Peek(), Read() or Seek().
  std::string_view Peek(size_t min_bytes);
  // Consumes `byte_count` of the bytes that Peek() returned.
  void Consume(size_t byte_count);
  // Consumes and returns the next `max_bytes`, or all that remain.
  std::string Read(size_t max_bytes);
  // In compressed data, decompresses up to `offset`, from the start if it lies behind.
  void Seek(int64_t offset);

 private:
  // Returns 0 only at the end.
  size_t ReadSource(std::span<char> out);

  std::filesystem::path path_;
  std::unique_ptr<std::ifstream> file_;         // Null for bytes in memory.
  std::unique_ptr<Decompressor> decompressor_;  // Reads file_. Null for an uncompressed file.
  std::string buffer_;
  size_t buffer_offset_ = 0;  // Of the next byte.
  int64_t offset_ = 0;
};

}  // namespace baton
