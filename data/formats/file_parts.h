// Cuts a data file into parts that separate threads and ranks read independently:
//
//   const std::vector<FilePart> parts = ListRecordParts(path, 4 << 20);  // Once; cache it.
//   PartLoader loader(path, schema);           // One for all threads of a rank.
//   LoadedPart loaded = loader.Load(parts[i]);  // Under a lock, with ascending i.
//   ... loaded.records->ReadNext() or loaded.text, on any thread, without the lock.
//
// Reading all parts in order gives the records, locations and text of reading the whole file,
// whatever the part size.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/record_reader.h"

namespace baton {

enum class PartFormat : int64_t { kText, kJsonLines, kJsonArray, kParquet };

// Trivially copyable and without padding, so that a cache can store an array of these as bytes.
struct FilePart {
  PartFormat format = PartFormat::kText;
  // The half-open range of bytes in the decompressed file, or of rows in a Parquet file.
  int64_t begin = 0;
  int64_t end = 0;
  // Includes any bytes after `end` that are needed to tell that a record is malformed.
  int64_t size_bytes = 0;          // Decompressed. An estimate for Parquet.
  int64_t first_line_number = 1;   // At `begin`. Only for JSON.
  int64_t first_record_index = 0;  // The number of earlier records, including unusable ones.
  int64_t record_count = 0;        // Including unusable ones. 0 for text.

  bool operator==(const FilePart&) const = default;
};

// Returns the consecutive parts of a regular JSON or Parquet file, each of about `part_bytes` or
// one larger record. The result depends only on the file's content and on `part_bytes`. Makes one
// pass over JSON without parsing values, and calls `on_part` after each part; of Parquet it reads
// only the footer. Throws the UserErrors of RecordReader. Where a text may be cut depends on the
// tokenizer, so data/corpus lists its parts.
std::vector<FilePart> ListRecordParts(const std::filesystem::path& path, int64_t part_bytes,
                                      const std::function<void()>& on_part = {});

// Owns its data, so it may outlive its PartLoader and move to another thread.
struct LoadedPart {
  // For PartFormat::kText: what TextReader returns for the part, not yet validated as UTF-8.
  std::string text;
  // Null for PartFormat::kText. Parses the part's records as they are read.
  std::unique_ptr<RecordReader> records;
};

class InputStream;
class ParquetReader;

// Not thread-safe.
class PartLoader {
 public:
  // Opens the file in the first Load(). `schema` is unused for text.
  PartLoader(std::filesystem::path path, RecordSchema schema);
  PartLoader(PartLoader&&) noexcept;
  PartLoader& operator=(PartLoader&&) noexcept;
  ~PartLoader();

  // Reads and decompresses `part`. Parts may come in any order. In a compressed file or a Parquet
  // row group, a later part continues from the previous one, and an earlier part starts again.
  LoadedPart Load(const FilePart& part);

 private:
  std::filesystem::path path_;
  RecordSchema schema_;
  std::unique_ptr<InputStream> stream_;
  std::unique_ptr<ParquetReader> parquet_;
};

}  // namespace baton
