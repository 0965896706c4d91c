#include "data/corpus/text_parts.h"

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/documents.h"
#include "data/formats/input_stream.h"
#include "data/formats/unicode.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// A text without any word boundary for this long is cut between two characters.
constexpr int64_t kMaxUncutBytes = 16 << 20;

bool EndsInsideWord(std::string_view text) {
  if (text.empty() || IsSpace(text.back())) return false;
  // Invalid bytes count as U+FFFD, as they do for the tokenizer.
  return GetFinalWhitespaceLength(
             ReplaceInvalidUtf8(text.substr(text.size() - std::min<size_t>(text.size(), 4)))) == 0;
}

// Returns the first offset from `begin` at which every supported pre-tokenizer ends a word whatever
// follows: before a space that follows a word, or after a lone line break between two words.
size_t FindWordBoundary(std::string_view text, size_t begin) {
  for (size_t offset = text.find_first_of(" \n", begin); offset != std::string_view::npos;
       offset = text.find_first_of(" \n", offset + 1)) {
    if (!EndsInsideWord(text.substr(0, offset))) continue;
    if (text[offset] == ' ') return offset;
    // Non-ASCII whitespace starts with a byte up to 0xE3.
    if (offset + 1 < text.size() &&
        (IsLetter(text[offset + 1]) || static_cast<uint8_t>(text[offset + 1]) > 0xE3))
      return offset + 1;
  }
  return std::string_view::npos;
}

int64_t CountNonUtf8Bytes(std::string_view text) {
  // Each becomes the three bytes of U+FFFD.
  return IsUtf8(text) ? 0 : (std::ssize(ReplaceInvalidUtf8(text)) - std::ssize(text)) / 2;
}

// Consumes `text_bytes` of text, in which a CRLF counts as one byte.
void SkipText(InputStream& stream, int64_t text_bytes) {
  while (text_bytes > 0) {
    const std::string_view block = stream.Peek(1).substr(0, text_bytes);
    if (block.empty())
      throw UserError("{} changed while it was being read", stream.path().string());
    const size_t count = std::min(block.find('\r'), block.size() - 1) + 1;
    const bool ends_with_cr = block[count - 1] == '\r';
    stream.Consume(count);
    text_bytes -= static_cast<int64_t>(count);
    if (ends_with_cr && stream.Peek(1).starts_with('\n')) stream.Consume(1);
  }
}

std::vector<FilePart> MakeParts(std::span<const int64_t> file_offsets) {
  std::vector<FilePart> parts;
  for (const auto [begin, end] : std::views::pairwise(file_offsets)) {
    if (begin < end) parts.push_back({.begin = begin, .end = end, .size_bytes = end - begin});
  }
  return parts;
}

}  // namespace

std::vector<FilePart> MakeTextParts(const fs::path& path, std::span<const int64_t> text_offsets,
                                    const std::function<void()>& report_activity) {
  InputStream stream(path);
  if (stream.Peek(3).starts_with("\xEF\xBB\xBF")) stream.Consume(3);
  std::vector<int64_t> file_offsets;
  for (int64_t text_offset = 0; const int64_t next_offset : text_offsets) {
    while (text_offset < next_offset) {
      const int64_t step = std::min(next_offset - text_offset, kMaxUncutBytes);
      SkipText(stream, step);
      text_offset += step;
      report_activity();
    }
    // The first part includes the BOM, so that its reader removes exactly one.
    file_offsets.push_back(text_offset == 0 ? 0 : stream.offset());
  }
  return MakeParts(file_offsets);
}

InputFile ScanTextFile(const fs::path& path, const FieldNames& fields, int64_t part_bytes,
                       const std::function<void()>& report_activity) {
  InputFile file{.path = path};
  Digest digest;
  std::vector<int64_t> cuts = {0};
  int64_t offset = 0;
  const auto scan_text = [&](const BlockReader& read) {
    for (std::string block = read(); !block.empty(); block = read()) {
      digest.Update(block);
      file.invalid_bytes += CountNonUtf8Bytes(block);
      if (offset - cuts.back() >= part_bytes + kMaxUncutBytes) cuts.push_back(offset);
      for (size_t cut = 0; cut != std::string::npos;) {
        cut = FindWordBoundary(block, std::max<int64_t>(cuts.back() + part_bytes - offset, 0));
        if (cut != std::string::npos) cuts.push_back(offset + static_cast<int64_t>(cut));
      }
      offset += std::ssize(block);
      report_activity();
    }
    return true;
  };
  ForEachDocument(path, scan_text, fields);
  cuts.push_back(offset);
  file.text_bytes = offset;
  const bool is_verbatim = std::cmp_equal(offset, fs::file_size(path)) && !IsCompressed(path);
  file.parts = is_verbatim ? MakeParts(cuts) : MakeTextParts(path, cuts, report_activity);
  // Equal text with other line endings has other offsets.
  file.digest =
      std::format("{} {}", digest.FinalizeHex(), file.parts.empty() ? 0 : file.parts.back().end);
  return file;
}

}  // namespace baton
