#include "data/formats/text_reader.h"

#include <algorithm>

#include "base/error.h"

namespace baton {
namespace {

constexpr size_t kMaxContinuationBytes = 3;

// Returns the offset after the UTF-8 continuation bytes that start at `offset`.
size_t SkipContinuationBytes(std::string_view bytes, size_t offset) {
  const size_t limit = std::min(offset + kMaxContinuationBytes, bytes.size());
  while (offset < limit && (bytes[offset] & 0xC0) == 0x80) ++offset;
  return offset;
}

// Converts CRLF and CR to LF.
void NormalizeLineEndings(std::string& text) {
  if (!text.contains('\r')) return;
  size_t output_size = 0;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    if (text[offset] == '\r' && text[offset + 1] == '\n') continue;
    text[output_size++] = text[offset] == '\r' ? '\n' : text[offset];
  }
  text.resize(output_size);
}

}  // namespace

std::string ReadText(InputStream& stream, size_t byte_count) {
  if (byte_count == 0) return "";
  const std::string_view bytes = stream.Peek(byte_count + kMaxContinuationBytes);
  size_t size = SkipContinuationBytes(bytes, std::min(byte_count, bytes.size()));
  if (size > 0 && bytes.substr(size - 1).starts_with("\r\n")) ++size;
  std::string text(bytes.substr(0, size));
  // Isolated NUL bytes are accepted. Many indicate UTF-16, in which half of ASCII text is NUL.
  if (text.contains('\0') &&
      std::ranges::count(text, '\0') > std::max<int64_t>(std::ssize(text) / 16, 1)) {
    throw UserError("{} has NUL bytes, so it is not UTF-8 text; if it is UTF-16, save it as UTF-8",
                    stream.path().string());
  }
  if (stream.offset() == 0 && text.starts_with(kByteOrderMark))
    text.erase(0, kByteOrderMark.size());
  stream.Consume(size);
  NormalizeLineEndings(text);
  return text;
}

TextReader::TextReader(const std::filesystem::path& path, int64_t begin, int64_t max_bytes)
    : stream_(path), remaining_bytes_(max_bytes) {
  if (begin == 0) return;
  stream_.Seek(begin);
  stream_.Consume(SkipContinuationBytes(stream_.Peek(kMaxContinuationBytes), 0));
  remaining_bytes_ -= std::min(remaining_bytes_, stream_.offset() - begin);
}

std::string TextReader::ReadBlock() {
  const int64_t begin = stream_.offset();
  std::string block = ReadText(stream_, std::min<int64_t>(remaining_bytes_, 1 << 16));
  remaining_bytes_ -= std::min(remaining_bytes_, stream_.offset() - begin);
  return block;
}

}  // namespace baton
