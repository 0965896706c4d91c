#include "data/formats/input_stream.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "base/text_bytes.h"
#include "data/formats/decompressor.h"

namespace baton {
namespace {

constexpr size_t kMinReadBytes = 1 << 16;

}  // namespace

std::filesystem::path RemoveCompressionSuffix(const std::filesystem::path& file) {
  static const std::set<std::string> suffixes = {".bz2", ".gz", ".xz", ".zst", ".zstd"};
  if (!suffixes.contains(ToLower(file.extension().string()))) return file;
  return std::filesystem::path(file).replace_extension();
}

bool IsCompressed(const std::filesystem::path& path) {
  std::string head(kFormatHeadBytes, '\0');
  head.resize(OpenFile(path).read(head.data(), std::ssize(head)).gcount());
  return !DetectCompression(head).empty();
}

InputStream::InputStream(std::filesystem::path path)
    : path_(std::move(path)), file_(std::make_unique<std::ifstream>(OpenFile(path_))) {
  const std::string_view compression = DetectCompression(Peek(kFormatHeadBytes));
  if (!compression.empty()) {
    // A pipe cannot be rewound, so the first call returns the bytes that were peeked.
    auto read = [&file = *file_, bytes = std::exchange(buffer_, {}), is_first = true]() mutable {
      if (std::exchange(is_first, false)) return std::string_view(bytes);
      return std::string_view(bytes.data(), file.read(bytes.data(), std::ssize(bytes)).gcount());
    };
    decompressor_ = Decompressor::Create(
        compression,
        {std::format("{} is compressed with {}", path_.string(), compression), std::move(read)});
  }
  ThrowIfBinaryFormat(path_, Peek(kFormatHeadBytes));
}

InputStream::InputStream(std::filesystem::path path, std::string bytes, int64_t offset)
    : path_(std::move(path)), buffer_(std::move(bytes)), offset_(offset) {}

InputStream::InputStream(InputStream&&) noexcept = default;
InputStream& InputStream::operator=(InputStream&&) noexcept = default;
InputStream::~InputStream() = default;

size_t InputStream::ReadSource(std::span<char> out) {
  const size_t count =
      decompressor_ ? decompressor_->Read(out) : file_->read(out.data(), std::ssize(out)).gcount();
  if (file_->bad()) throw UserError("cannot read {}: {}", path_.string(), std::strerror(errno));
  return count;
}

std::string_view InputStream::Peek(size_t min_bytes) {
  while (file_ && buffer_.size() - buffer_offset_ < min_bytes) {
    buffer_.erase(0, std::exchange(buffer_offset_, 0));
    const size_t size = buffer_.size();
    buffer_.resize(size + kMinReadBytes);
    buffer_.resize(size + ReadSource(std::span(buffer_).subspan(size)));
    if (buffer_.size() == size) break;
  }
  return std::string_view(buffer_).substr(buffer_offset_);
}

void InputStream::Consume(size_t byte_count) {
  buffer_offset_ += byte_count;
  offset_ += static_cast<int64_t>(byte_count);
}

std::string InputStream::Read(size_t max_bytes) {
  std::string bytes(Peek(max_bytes).substr(0, max_bytes));
  Consume(bytes.size());
  return bytes;
}

void InputStream::Seek(int64_t offset) {
  if (offset == offset_) return;
  if (!decompressor_) {
    file_->clear();
    file_->seekg(offset);
    buffer_.clear();
    buffer_offset_ = 0;
    offset_ = offset;
    return;
  }
  if (offset < offset_) *this = InputStream(path_);
  while (offset_ < offset && !Peek(1).empty())
    Consume(std::min<size_t>(Peek(1).size(), offset - offset_));
}

}  // namespace baton
