#include "data/formats/parquet_fields.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <parquet/arrow/reader.h>

#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

template <typename Value>
Value GetValueOrThrow(arrow::Result<Value> result) {
  PARQUET_THROW_NOT_OK(result.status());
  return result.MoveValueUnsafe();
}

nlohmann::ordered_json ConvertScalar(const arrow::Scalar& scalar);

nlohmann::ordered_json ConvertList(const arrow::BaseListScalar& list) {
  const bool is_map = list.type->id() == arrow::Type::MAP;
  auto json = is_map ? nlohmann::ordered_json::object() : nlohmann::ordered_json::array();
  for (int64_t index = 0; index < list.value->length(); ++index) {
    const auto element = GetValueOrThrow(list.value->GetScalar(index));
    if (is_map) {
      const auto& key_and_value = dynamic_cast<const arrow::StructScalar&>(*element).value;
      json[key_and_value[0]->ToString()] = ConvertScalar(*key_and_value[1]);
    } else {
      json.push_back(ConvertScalar(*element));
    }
  }
  return json;
}

nlohmann::ordered_json ConvertScalar(const arrow::Scalar& scalar) {
  if (!scalar.is_valid) return nullptr;
  const arrow::Type::type type = scalar.type->id();
  if (type == arrow::Type::BOOL || arrow::is_integer(type))
    return nlohmann::ordered_json::parse(scalar.ToString());
  if (const auto* number = dynamic_cast<const arrow::DoubleScalar*>(&scalar)) return number->value;
  if (const auto* number = dynamic_cast<const arrow::FloatScalar*>(&scalar)) return number->value;
  if (const auto* number = dynamic_cast<const arrow::HalfFloatScalar*>(&scalar))
    return arrow::util::Float16::FromBits(number->value).ToDouble();
  if (const auto* bytes = dynamic_cast<const arrow::BaseBinaryScalar*>(&scalar))
    return IsUtf8(bytes->view()) ? nlohmann::ordered_json(bytes->view()) : nullptr;
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&scalar))
    return ConvertList(*list);
  if (const auto* entry = dynamic_cast<const arrow::DictionaryScalar*>(&scalar))
    return ConvertScalar(*GetValueOrThrow(entry->GetEncodedValue()));
  if (const auto* extension = dynamic_cast<const arrow::ExtensionScalar*>(&scalar))
    return ConvertScalar(*extension->value);
  const auto* members = dynamic_cast<const arrow::StructScalar*>(&scalar);
  if (members == nullptr) return scalar.ToString();
  auto json = nlohmann::ordered_json::object();
  for (int index = 0; index < scalar.type->num_fields(); ++index)
    json[scalar.type->field(index)->name()] = ConvertScalar(*members->value[index]);
  return json;
}

}  // namespace

ParquetFieldReader::ParquetFieldReader(std::unique_ptr<parquet::ParquetFileReader> file,
                                       const RecordSchema& schema) {
  const parquet::SchemaDescriptor& columns = *file->metadata()->schema();
  for (int index = 0; index < columns.num_columns(); ++index) {
    if (schema.IsOtherField(ToLower(columns.GetColumnRoot(index)->name())) &&
        schema.IsOtherField(ToLower(columns.Column(index)->path()->ToDotString())))
      column_indices_.push_back(index);
  }
  // Both settings keep only a few rows in memory, however large a row group is.
  parquet::ArrowReaderProperties properties;
  properties.set_batch_size(64);
  properties.set_pre_buffer(false);
  file_ = GetValueOrThrow(
      parquet::arrow::FileReader::Make(arrow::default_memory_pool(), std::move(file), properties));
}

ParquetFieldReader::~ParquetFieldReader() = default;

std::string ParquetFieldReader::ReadRow(int row_group, int64_t row_index) {
  if (column_indices_.empty()) return "{}";
  if (row_group != row_group_ || row_index < batch_begin_) {
    batches_ = GetValueOrThrow(file_->GetRecordBatchReader({row_group}, column_indices_));
    row_group_ = row_group;
    batch_begin_ = batch_end_ = 0;
  }
  while (row_index >= batch_end_) {
    batch_ = GetValueOrThrow(batches_->Next());
    if (batch_ == nullptr) throw parquet::ParquetException("a column ends early");
    batch_begin_ = std::exchange(batch_end_, batch_end_ + batch_->num_rows());
  }
  nlohmann::ordered_json json;
  for (int index = 0; index < batch_->num_columns(); ++index) {
    json[batch_->column_name(index)] =
        ConvertScalar(*GetValueOrThrow(batch_->column(index)->GetScalar(row_index - batch_begin_)));
  }
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace baton
