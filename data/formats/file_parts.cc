#include "data/formats/file_parts.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "base/arithmetic.h"
#include "base/logging.h"
#include "data/formats/json_reader.h"
#include "data/formats/parquet_reader.h"
#include "data/formats/text_reader.h"

namespace baton {
namespace {

static_assert(std::has_unique_object_representations_v<FilePart>);

using PartSink = std::function<void(const FilePart&)>;

// The least memory of a decoded Parquet row. Dictionary encoding can make its size in the file
// far smaller.
constexpr int64_t kMinDecodedRowBytes = 256;

void ListJsonParts(JsonScanner scanner, int64_t part_bytes, const PartSink& add_part) {
  FilePart part = scanner.MakeNextPart();
  while (scanner.ReadNext()) {
    const FilePart next = scanner.MakeNextPart();
    part.end = next.begin;
    part.size_bytes = scanner.examined_offset() - part.begin;
    ++part.record_count;
    if (part.end - part.begin >= part_bytes) add_part(std::exchange(part, next));
  }
  if (part.record_count > 0) add_part(part);
}

// Joins small row groups, and cuts a large one into ranges of equally many rows.
void ListParquetParts(const ParquetReader& reader, int64_t part_bytes, const PartSink& add_part) {
  FilePart part{PartFormat::kParquet};
  int64_t part_memory_bytes = 0;
  for (const auto& [row_count, size_bytes] : reader.row_groups()) {
    if (row_count == 0) continue;
    const int64_t row_bytes = std::max<int64_t>(size_bytes / row_count, 1);
    const int64_t row_memory_bytes = std::max(row_bytes, kMinDecodedRowBytes);
    const int64_t range_count = CeilDivide(row_count, CeilDivide(part_bytes, row_memory_bytes));
    const int64_t range_rows = CeilDivide(row_count, range_count);
    for (int64_t row_index = 0; row_index < row_count; row_index += range_rows) {
      const int64_t added_rows = std::min(range_rows, row_count - row_index);
      if (part.record_count > 0 && part_memory_bytes + added_rows * row_memory_bytes > part_bytes) {
        add_part(std::exchange(part, {PartFormat::kParquet, part.end, part.end, 0, 1, part.end}));
        part_memory_bytes = 0;
      }
      part.end += added_rows;
      part.record_count += added_rows;
      part.size_bytes += added_rows * row_bytes;
      part_memory_bytes += added_rows * row_memory_bytes;
    }
  }
  if (part.record_count > 0) add_part(part);
}

// Parquet rows that are already decoded.
class LoadedRows : public RecordReader {
 public:
  LoadedRows(std::filesystem::path path, int64_t first_row_index, std::vector<Record> rows)
      : path_(std::move(path)), first_row_index_(first_row_index), rows_(std::move(rows)) {}

  std::optional<Record> ReadNext() override {
    if (read_count_ == std::ssize(rows_)) return std::nullopt;
    return std::move(rows_[read_count_++]);
  }
  std::string GetLocation() const override {
    return ParquetReader::FormatLocation(path_, first_row_index_ + read_count_);
  }

 private:
  std::filesystem::path path_;
  int64_t first_row_index_;
  std::vector<Record> rows_;
  int64_t read_count_ = 0;
};

[[noreturn]] void ThrowFileShortened(const std::filesystem::path& path) {
  throw UserError("{} became shorter while it was being read", path.string());
}

}  // namespace

std::vector<FilePart> ListRecordParts(const std::filesystem::path& path, int64_t part_bytes,
                                      const std::function<void()>& on_part) {
  CHECK_GT(part_bytes, 0) << "for the parts of " << path;
  std::vector<FilePart> parts;
  const PartSink add_part = [&](const FilePart& part) {
    parts.push_back(part);
    if (on_part) on_part();
  };
  if (IsParquet(path)) {
    ListParquetParts(*ParquetReader::Open(path, {}), part_bytes, add_part);
  } else {
    ListJsonParts(JsonScanner(InputStream(path)), part_bytes, add_part);
  }
  return parts;
}

PartLoader::PartLoader(std::filesystem::path path, RecordSchema schema)
    : path_(std::move(path)), schema_(std::move(schema)) {}

PartLoader::PartLoader(PartLoader&&) noexcept = default;
PartLoader& PartLoader::operator=(PartLoader&&) noexcept = default;
PartLoader::~PartLoader() = default;

LoadedPart PartLoader::Load(const FilePart& part) try {
  if (part.format == PartFormat::kParquet) {
    if (!parquet_) parquet_ = ParquetReader::Open(path_, schema_);
    parquet_->SeekRow(part.begin);
    std::vector<Record> rows;
    while (std::ssize(rows) < part.record_count) {
      std::optional<Record> row = parquet_->ReadNext();
      if (!row) ThrowFileShortened(path_);
      rows.push_back(*std::move(row));
    }
    return {.records = std::make_unique<LoadedRows>(path_, part.begin, std::move(rows))};
  }
  if (!stream_) stream_ = std::make_unique<InputStream>(path_);
  stream_->Seek(part.begin);
  std::string bytes(stream_->Peek(part.size_bytes).substr(0, part.size_bytes));
  if (std::ssize(bytes) < part.size_bytes) ThrowFileShortened(path_);
  stream_->Consume(part.end - part.begin);
  InputStream loaded(path_, std::move(bytes), part.begin);
  if (part.format == PartFormat::kText) return {.text = ReadText(loaded, part.size_bytes)};
  return {.records = MakeJsonReader(JsonScanner(std::move(loaded), part), schema_)};
} catch (const UserError&) {
  // Other threads may still call Load(), and a reader is in no usable state after an error.
  stream_.reset();
  parquet_.reset();
  throw;
}

}  // namespace baton
