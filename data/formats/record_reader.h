// Reads records one at a time from a JSON array, JSON Lines or Parquet.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "data/formats/record.h"

namespace baton {

// Returns true if `path` is a regular file that starts with Parquet's magic number.
bool IsParquet(const std::filesystem::path& path);

class RecordReader {
 public:
  // Opens a file or a pipe, and detects its format and compression from the content. The NaN and
  // Infinity that Python writes in JSON are read as null. To read a file with several threads, see
  // file_parts.h.
  static std::unique_ptr<RecordReader> Open(const std::filesystem::path& path, RecordSchema schema);
  virtual ~RecordReader() = default;

  // Returns the next record, or std::nullopt at the end. A malformed record has Record::problem
  // set. Throws a UserError if the rest of the file cannot be read: it is in another format, its
  // compression or Parquet structure is damaged, or a JSON array is broken.
  virtual std::optional<Record> ReadNext() = 0;

  // Throws a UserError with GetLocation() and `problem`.
  [[noreturn]] void ThrowRecordError(std::string_view problem) const {
    throw UserError("{}: {}", GetLocation(), problem);
  }
  // Returns the position of the last record read, such as "train.jsonl:3: record 2".
  virtual std::string GetLocation() const = 0;
};

}  // namespace baton
