#include "data/formats/parquet_columns.h"

#include <set>

#include "base/strings.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

std::string_view AsStringView(const parquet::ByteArray& bytes) {
  return {reinterpret_cast<const char*>(bytes.ptr), bytes.len};
}

template <typename Reader>
std::optional<std::string> ReadAndFormat(parquet::ColumnReader& column) {
  typename Reader::T value{};
  int16_t definition_level = 0;
  int64_t value_count = 0;
  if (static_cast<Reader&>(column).ReadBatch(1, &definition_level, nullptr, &value, &value_count) !=
      1)
    throw parquet::ParquetException("a column ends early");
  if (value_count != 1) return std::nullopt;
  if constexpr (std::same_as<Reader, parquet::ByteArrayReader>) {
    return std::string(AsStringView(value));
  } else {
    const std::string number = FormatValue(value);
    return number.ends_with("nan") ? std::nullopt : std::optional(number);
  }
}

// Returns the lower-case keys below the top-level field: {"content", "text"} for the column
// messages.list.element.content.list.element.text.
std::vector<std::string> ListNestedKeys(const parquet::ColumnDescriptor& descriptor) {
  // The names that writers give to the levels of a list.
  static const std::set<std::string> list_levels = {"array",   "array_element", "bag",
                                                    "element", "item",          "list"};
  std::vector<std::string> keys = descriptor.path()->ToDotVector();
  keys.erase(keys.begin());
  for (std::string& key : keys) key = ToLower(key);
  std::erase_if(keys, [](const std::string& key) { return list_levels.contains(key); });
  return keys;
}

}  // namespace

std::optional<std::string> ReadScalar(parquet::ColumnReader& column, bool is_label) {
  using parquet::Type;
  if (column.type() == Type::BYTE_ARRAY) return ReadAndFormat<parquet::ByteArrayReader>(column);
  if (!is_label) return std::nullopt;
  if (column.type() == Type::INT32) return ReadAndFormat<parquet::Int32Reader>(column);
  if (column.type() == Type::INT64) return ReadAndFormat<parquet::Int64Reader>(column);
  if (column.type() == Type::BOOLEAN) return ReadAndFormat<parquet::BoolReader>(column);
  if (column.type() == Type::FLOAT) return ReadAndFormat<parquet::FloatReader>(column);
  if (column.type() == Type::DOUBLE) return ReadAndFormat<parquet::DoubleReader>(column);
  return std::nullopt;
}

std::optional<MessageColumn> MessageColumn::Create(const parquet::ColumnDescriptor& descriptor,
                                                   int index) {
  const std::vector<std::string> keys = ListNestedKeys(descriptor);
  const int list_depth = descriptor.max_repetition_level();
  if (keys.empty() || list_depth == 0 || descriptor.physical_type() != parquet::Type::BYTE_ARRAY)
    return std::nullopt;
  const MessageKey key = ParseMessageKey(keys[0]);
  if (key == MessageKey::kToolCalls) return MessageColumn(Kind::kToolCalls, index);
  if (key == MessageKey::kRole && keys.size() == 1) return MessageColumn(Kind::kRole, index);
  if (key != MessageKey::kContent || keys.size() > 2) return std::nullopt;
  if (keys.size() == 1 && list_depth == 1) return MessageColumn(Kind::kContent, index);
  if (keys.size() == 1 || keys[1] == "text") return MessageColumn(Kind::kPartText, index);
  if (keys[1] == "type") return MessageColumn(Kind::kPartType, index);
  return std::nullopt;
}

void MessageColumn::OpenRowGroup(parquet::RowGroupReader& group) {
  reader_ = group.Column(index_);
  ReadAhead();
}

void MessageColumn::ReadAhead() {
  parquet::ByteArray value;
  int16_t definition_level = 0;
  int64_t value_count = 0;
  has_next_ = static_cast<parquet::ByteArrayReader&>(*reader_).ReadBatch(
                  1, &definition_level, &next_repetition_level_, &value, &value_count) == 1;
  next_value_ = value_count == 1 ? std::optional(AsStringView(value)) : std::nullopt;
}

bool MessageColumn::ReadRow(std::vector<RawMessage>& messages) {
  if (!has_next_) throw parquet::ParquetException("a column ends early");
  bool is_utf8 = true;
  for (size_t message_index = 0;; message_index += next_repetition_level_ == 1 ? 1 : 0) {
    if (message_index == messages.size()) messages.emplace_back();
    RawMessage& message = messages[message_index];
    if (kind_ == Kind::kPartText) message.AppendPart(next_value_);
    if (next_value_) {
      is_utf8 = is_utf8 && IsUtf8(*next_value_);
      if (kind_ == Kind::kRole) message.role = *next_value_;
      if (kind_ == Kind::kContent) message.content = *next_value_;
      if (kind_ == Kind::kPartType) message.CheckPartType(*next_value_);
      if (kind_ == Kind::kToolCalls) message.CheckToolCalls(*next_value_);
    }
    ReadAhead();
    if (!has_next_ || next_repetition_level_ == 0) return is_utf8;
  }
}

}  // namespace baton
