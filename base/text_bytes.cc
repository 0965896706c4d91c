#include "base/text_bytes.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/error.h"

namespace baton {

std::string_view DetectCompression(std::string_view head) {
  if (head.starts_with("\x1F\x8B")) return "gzip";
  if (head.starts_with("\xFD\x37\x7A\x58\x5A")) return "xz";
  if (head.size() < 4) return "";
  // pzstd writes a skippable frame first.
  const bool is_skippable = (head[0] & 0xF0) == 0x50 && head.substr(1).starts_with("\x2A\x4D\x18");
  if (is_skippable || head.starts_with("\x28\xB5\x2F\xFD")) return "zstd";
  // The block size is followed by the marker of a block, or of the end of an empty stream.
  const bool has_marker =
      head.substr(4).starts_with("1AY&SY") || head.substr(4).starts_with("\x17rE8P");
  return head.starts_with("BZh") && has_marker ? "bzip2" : "";
}

void ThrowIfBinaryFormat(const std::filesystem::path& path, std::string_view head) {
  using namespace std::string_view_literals;
  if (const std::string_view compression = DetectCompression(head); !compression.empty())
    throw UserError("{} is compressed with {}; decompress it first", path.string(), compression);
  constexpr size_t kTarMagicOffset = 257;
  const std::string_view tar_magic = head.substr(std::min(kTarMagicOffset, head.size()));
  if (tar_magic.starts_with("ustar\0"sv) || tar_magic.starts_with("ustar  \0"sv))
    throw UserError("{} is a tar archive; extract it first", path.string());
  struct Format {
    std::string_view magic;
    const char* description;
  };
  constexpr const char* kUtf16 = "UTF-16; save it as UTF-8";
  constexpr auto kFormats = std::to_array<Format>({
      {"\x04\x22\x4D\x18", "compressed with lz4; decompress it first"},
      {"7z\xBC\xAF", "a 7z archive; extract it first"},
      {"PK\x03\x04", "a zip archive; extract it first"},
      {"PAR1\x15", "Parquet, which cannot be read here, from a pipe or from a compressed file"},
      {"%PDF-", "a PDF; convert it to text"},
      {"\xFF\xFE", kUtf16},
      {"\xFE\xFF", kUtf16},
  });
  for (const auto& [magic, description] : kFormats) {
    if (head.starts_with(magic)) throw UserError("{} is {}", path.string(), description);
  }
}

std::string RemoveControlCharacters(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    const bool is_c0 = (byte < 0x20 && c != '\n' && c != '\t') || byte == 0x7F;
    const bool is_c1 = byte >= 0x80 && byte < 0xA0 && result.ends_with('\xC2');
    if (is_c1) result.pop_back();
    result += is_c0 || is_c1 ? ' ' : c;
  }
  return result;
}

}  // namespace baton
