// Reads the rows of a Parquet file as records.
#pragma once

#include <cstdint>
#include <filesystem>
#include <format>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/record_reader.h"

namespace baton {

struct RowGroupSize {
  int64_t row_count = 0;
  int64_t size_bytes = 0;  // Of all columns, decompressed but still encoded.
};

class ParquetReader : public RecordReader {
 public:
  // Throws a UserError in a build without Arrow.
  static std::unique_ptr<ParquetReader> Open(const std::filesystem::path& path,
                                             const RecordSchema& schema);
  static std::string FormatLocation(const std::filesystem::path& path, int64_t record_number) {
    return std::format("{}: record {}", path.string(), record_number);
  }

  virtual const std::vector<RowGroupSize>& row_groups() const = 0;
  // Makes `row_index` the next row. Decodes the rows before it in its row group, from the current
  // row if that is one of them.
  virtual void SeekRow(int64_t row_index) = 0;
};

}  // namespace baton
