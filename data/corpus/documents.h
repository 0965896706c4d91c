// Reads a corpus file as a sequence of documents. A text file is one document, and a record file
// (JSON Lines, a JSON array or Parquet) has one in the text field of each record.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "data/formats/file_parts.h"

namespace baton {

// Returns a document's next block, or an empty string at its end.
using BlockReader = std::function<std::string()>;

// Decides by GetDataExtension(). Also detects Parquet by its content, except in a .txt file.
bool IsRecordFile(const std::filesystem::path& file);

// Calls `visit` for each document until it returns false. Skips and counts malformed records and
// those without text. Throws a UserError for JSON Lines in a file without a record file's
// extension.
SkippedRecords ForEachDocument(const std::filesystem::path& file,
                               const std::function<bool(const BlockReader&)>& visit,
                               const FieldNames& fields = {});
// The same for the remaining records of `reader`, whose schema must have fields.text.
SkippedRecords ForEachDocument(RecordReader& reader,
                               const std::function<bool(const BlockReader&)>& visit,
                               const FieldNames& fields);

struct DocumentInfo {
  uint64_t hash = 0;       // Of the text. Independent of line endings and the file format.
  int64_t size_bytes = 0;  // Of the text.
};

// Returns the subdirectory of the cache that holds MemoizeByFile's entries.
inline std::filesystem::path GetMemoDirectory(const std::filesystem::path& cache_directory) {
  return cache_directory / "index";
}

}  // namespace baton
