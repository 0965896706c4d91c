// Detects binary formats in input that should be text, and sanitizes text for the terminal.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace baton {

// The number of a file's first bytes that the next two functions need as `head`.
inline constexpr size_t kFormatHeadBytes = 512;

// Returns "gzip", "zstd", "xz", "bzip2" or an empty string.
std::string_view DetectCompression(std::string_view head);

// Throws a UserError that names the format if `head`, the first bytes of the file `path`, is
// compressed data, an archive, Parquet, PDF or UTF-16.
void ThrowIfBinaryFormat(const std::filesystem::path& path, std::string_view head);

// Replaces each control character other than LF and tab with a space, so that text from a user's
// file cannot send escape sequences to a terminal.
std::string RemoveControlCharacters(std::string_view text);

}  // namespace baton
