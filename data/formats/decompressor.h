// Streaming decompression of gzip, zstd, xz and bzip2, each of any number of concatenated members.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace baton {

struct CompressedInput {
  std::string description;  // Starts error messages: "a.txt.gz is compressed with gzip".
  // Returns the next bytes, which are valid until the next call, or an empty view at the end. Must
  // not throw, since a C library calls it.
  std::function<std::string_view()> read;
};

class Decompressor {
 public:
  // `compression` is a result of DetectCompression(). Throws a UserError in a build without the
  // compression libraries.
  static std::unique_ptr<Decompressor> Create(std::string_view compression, CompressedInput input);
  Decompressor() = default;
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  virtual ~Decompressor() = default;

  // Writes to the start of the non-empty `out` and returns the byte count, which is 0 only at the
  // end. Throws a UserError if the data is truncated, fails its checksum or has trailing bytes.
  virtual size_t Read(std::span<char> out) = 0;
};

}  // namespace baton
