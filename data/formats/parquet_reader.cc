#include "data/formats/parquet_reader.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "data/formats/json_reader.h"
#include "data/formats/parquet_columns.h"
#include "data/formats/parquet_fields.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

std::unique_ptr<parquet::ParquetFileReader> OpenParquetFile(const std::filesystem::path& path) {
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // Otherwise a whole column chunk is read at once.
  properties.set_page_checksum_verification(true);
  return parquet::ParquetFileReader::OpenFile(path, /*memory_map=*/false, properties);
}

class ArrowParquetReader : public ParquetReader {
 public:
  ArrowParquetReader(std::filesystem::path path, RecordSchema schema)
      : path_(std::move(path)), schema_(std::move(schema)) {
    file_ = OpenParquetFile(path_);
    if (schema_.reads_other_fields) other_fields_.emplace(OpenParquetFile(path_), schema_);
    for (int index = 0; index < file_->metadata()->num_row_groups(); ++index) {
      const auto group = file_->metadata()->RowGroup(index);
      row_groups_.push_back({std::max<int64_t>(group->num_rows(), 0), group->total_byte_size()});
    }
    SelectColumns(*file_->metadata()->schema());
  }

  const std::vector<RowGroupSize>& row_groups() const override { return row_groups_; }
  std::string GetLocation() const override { return FormatLocation(path_, row_count_); }

  void SeekRow(int64_t row_index) override {
    if (row_index < row_count_ || row_index >= row_count_ + remaining_group_rows_) {
      row_count_ = remaining_group_rows_ = next_row_group_ = 0;
      while (next_row_group_ < std::ssize(row_groups_) &&
             row_count_ + row_groups_[next_row_group_].row_count <= row_index)
        row_count_ += row_groups_[next_row_group_++].row_count;
    }
    while (row_count_ < row_index && ReadNextRow(/*reads_other_fields=*/false)) {
    }
  }

  std::optional<Record> ReadNext() override { return ReadNextRow(schema_.reads_other_fields); }

 private:
  struct ScalarColumn {
    std::string name;
    int index = 0;
    std::shared_ptr<parquet::ColumnReader> reader;
  };

  std::optional<Record> ReadNextRow(bool reads_other_fields) try {
    while (remaining_group_rows_ == 0 && next_row_group_ < std::ssize(row_groups_))
      remaining_group_rows_ = row_groups_[next_row_group_++].row_count;
    if (remaining_group_rows_ == 0) return std::nullopt;
    ++row_count_;
    const int row_group = next_row_group_ - 1;
    const int64_t row_index = row_groups_[row_group].row_count - remaining_group_rows_--;
    if (row_index == 0) {
      const auto group = file_->RowGroup(row_group);
      for (ScalarColumn& column : scalar_columns_) column.reader = group->Column(column.index);
      for (MessageColumn& column : message_columns_) column.OpenRowGroup(*group);
    }
    Record record = ReadRow();
    if (reads_other_fields && record.problem.empty())
      record.other_fields_json = other_fields_->ReadRow(row_group, row_index);
    return record;
  } catch (const parquet::ParquetException& error) {
    ThrowRecordError(std::format("the Parquet is damaged: {}", error.what()));
  }

  void SelectColumns(const parquet::SchemaDescriptor& schema) {
    for (int index = 0; index < schema.group_node()->field_count(); ++index)
      blank_record_.AddFieldName(schema.group_node()->field(index)->name());
    for (int index = 0; index < schema.num_columns(); ++index) {
      const parquet::ColumnDescriptor& column = *schema.Column(index);
      const std::string name = ToLower(column.path()->ToDotString());
      if (column.max_repetition_level() == 0) {
        if (schema_.Contains(name)) scalar_columns_.push_back({name, index});
      } else if (ToLower(schema.GetColumnRoot(index)->name()) == schema_.messages) {
        blank_record_.messages = MakeConversation({RawMessage()});
        if (auto message_column = MessageColumn::Create(column, index))
          message_columns_.push_back(*std::move(message_column));
      }
    }
  }

  // Reads every column even after a problem, so that they all stay at the same row.
  Record ReadRow() {
    Record record = blank_record_;
    bool is_utf8 = true;
    for (const ScalarColumn& column : scalar_columns_) {
      std::optional<std::string> text = ReadScalar(*column.reader, column.name == schema_.label);
      if (!text) continue;
      if (text->size() > kMaxRecordBytes)
        ThrowRecordError("the record is larger than the limit of 1 GiB");
      is_utf8 = is_utf8 && IsUtf8(*text);
      if (column.name == schema_.messages) record.messages = ParseConversation(*text);
      if (schema_.strings.contains(column.name)) record.fields[column.name] = *std::move(text);
    }
    std::vector<RawMessage> messages;
    for (MessageColumn& column : message_columns_) is_utf8 = column.ReadRow(messages) && is_utf8;
    if (messages.size() == 1 && !messages[0].role && messages[0].content.value_or("").empty()) {
      record.messages.reset();  // The list is null or empty.
    } else if (!messages.empty()) {
      record.messages = MakeConversation(std::move(messages));
    }
    if (!is_utf8) return {.problem = std::string(kNotUtf8Message)};
    return record;
  }

  std::filesystem::path path_;
  RecordSchema schema_;
  std::unique_ptr<parquet::ParquetFileReader> file_;
  std::optional<ParquetFieldReader> other_fields_;
  std::vector<RowGroupSize> row_groups_;
  std::vector<ScalarColumn> scalar_columns_;
  std::vector<MessageColumn> message_columns_;
  // What all rows share: the field names, and the problem of messages without a known key.
  Record blank_record_;
  int next_row_group_ = 0;
  int64_t remaining_group_rows_ = 0;
  int64_t row_count_ = 0;  // Before the next row.
};

}  // namespace

std::unique_ptr<ParquetReader> ParquetReader::Open(const std::filesystem::path& path,
                                                   const RecordSchema& schema) try {
  return std::make_unique<ArrowParquetReader>(path, schema);
} catch (const parquet::ParquetException& error) {
  throw UserError("{} is damaged Parquet: {}", path.string(), error.what());
}

}  // namespace baton
