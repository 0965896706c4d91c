// What must be known about a data file before its parts can be encoded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/file_parts.h"
#include "data/shards/data_cache.h"

namespace baton {

struct InputFile {
  std::filesystem::path path;
  std::string digest;  // Identifies the content of the parts.
  std::vector<FilePart> parts;
  // Of a text file: the size of its text, and the bytes that are not valid UTF-8.
  int64_t text_bytes = 0;
  int64_t invalid_bytes = 0;
  std::filesystem::file_time_type modification_time;  // Before the scan. Set by ScanFiles.
};

// Reads one file, and calls `report_activity`, which may throw, at short intervals.
using FileScanner = std::function<InputFile(const std::filesystem::path& path, int64_t part_bytes,
                                            const std::function<void()>& report_activity)>;

// The FileScanner of JSON and Parquet files.
InputFile ScanRecordFile(const std::filesystem::path& path, int64_t part_bytes,
                         const std::function<void()>& report_activity);

// Returns scan() of each path. Threads and processes divide the files among themselves, and a file
// is scanned again only if it has changed (MemoizeByFile). `scanner_key` identifies `scan`.
std::vector<InputFile> ScanFiles(const DataCache& cache,
                                 const std::vector<std::filesystem::path>& paths,
                                 std::string_view scanner_key = "records 1",
                                 const FileScanner& scan = ScanRecordFile);

}  // namespace baton
