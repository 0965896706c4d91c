#include "data/tokenizer/byte_level.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>

#include "data/formats/unicode.h"

namespace baton {
namespace {

// Visible Latin-1 bytes map to themselves, and the other 68 bytes to U+0100 and up, in order.
struct ByteLevelAlphabet {
  constexpr ByteLevelAlphabet() {
    code_point_to_byte.fill(-1);
    for (int b = 0, next = 256; b < 256; ++b) {
      const bool is_visible = (b > 0x20 && b < 0x7f) || (b > 0xa0 && b != 0xad);
      byte_to_code_point[b] = is_visible ? b : next++;
      code_point_to_byte[byte_to_code_point[b]] = b;
    }
  }
  std::array<int32_t, 256> byte_to_code_point{};
  std::array<int32_t, 256 + 68> code_point_to_byte{};
};
constexpr ByteLevelAlphabet kByteLevelAlphabet;

}  // namespace

std::string EncodeByteLevel(std::string_view bytes) {
  std::string encoded;
  for (const char byte : bytes)
    encoded += EncodeUtf8(kByteLevelAlphabet.byte_to_code_point[static_cast<uint8_t>(byte)]);
  return encoded;
}

std::optional<std::string> DecodeByteLevel(std::string_view encoded) {
  std::string bytes;
  while (!encoded.empty()) {
    int32_t code_point = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(encoded.data()),
                                         std::ssize(encoded), &code_point);
    if (length < 0 || code_point >= std::ssize(kByteLevelAlphabet.code_point_to_byte) ||
        kByteLevelAlphabet.code_point_to_byte[code_point] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kByteLevelAlphabet.code_point_to_byte[code_point]);
    encoded.remove_prefix(length);
  }
  return bytes;
}

}  // namespace baton
