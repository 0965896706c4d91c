// Reads a text file or pipe of any size in blocks, and decompresses it if necessary.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>

#include "data/formats/input_stream.h"

namespace baton {

// Consumes `byte_count` bytes, or all that remain, and then the rest of a UTF-8 character or CRLF
// that they end in. Returns them as TextReader::ReadBlock() does.
std::string ReadText(InputStream& stream, size_t byte_count);

class TextReader {
 public:
  // Reads the UTF-8 characters that start in the range [begin, begin + max_bytes) of the
  // decompressed bytes.
  explicit TextReader(const std::filesystem::path& path, int64_t begin = 0,
                      int64_t max_bytes = std::numeric_limits<int64_t>::max());

  // Returns the next block of about 64 KiB, or an empty string at the end. Removes the BOM,
  // converts CRLF and CR to LF, and never splits a UTF-8 character. Throws a UserError for a binary
  // or UTF-16 file.
  std::string ReadBlock();

 private:
  InputStream stream_;
  int64_t remaining_bytes_;
};

}  // namespace baton
