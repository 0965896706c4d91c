// Cuts a text file into parts at positions where tokenization can start again.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "data/options.h"
#include "data/shards/input_file.h"

namespace baton {

// Returns the parts between consecutive `text_offsets`, which ascend and count the text that
// TextReader returns.
std::vector<FilePart> MakeTextParts(const std::filesystem::path& path,
                                    std::span<const int64_t> text_offsets,
                                    const std::function<void()>& report_activity);

// The FileScanner of text files. The digest starts with the SHA-256 of the text, and parts end
// where no token of the complete text would span the cut.
InputFile ScanTextFile(const std::filesystem::path& path, const FieldNames& fields,
                       int64_t part_bytes, const std::function<void()>& report_activity);

}  // namespace baton
