// Reads a Parquet column row by row through Arrow's column readers, which buffer one page. All
// functions throw a parquet::ParquetException for a damaged column.
#pragma once

#include <parquet/api/reader.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/formats/conversation.h"

namespace baton {

// Returns the next value of a column that is in no list, or std::nullopt for null, NaN and
// unsupported types. Numbers and booleans are formatted if `is_label`, and otherwise unsupported.
std::optional<std::string> ReadScalar(parquet::ColumnReader& column, bool is_label);

// One string column within a list of messages, such as messages.list.element.role.
class MessageColumn {
 public:
  // Returns std::nullopt if a conversation needs nothing from `descriptor`.
  static std::optional<MessageColumn> Create(const parquet::ColumnDescriptor& descriptor,
                                             int index);

  void OpenRowGroup(parquet::RowGroupReader& group);
  // Adds the values of the next row to `messages`, and lengthens it as needed. A null or empty list
  // gives one message without values. Returns false if a value is not UTF-8.
  bool ReadRow(std::vector<RawMessage>& messages);

 private:
  enum class Kind { kRole, kContent, kPartText, kPartType, kToolCalls };

  MessageColumn(Kind kind, int index) : kind_(kind), index_(index) {}
  void ReadAhead();

  Kind kind_;
  int index_;
  std::shared_ptr<parquet::ColumnReader> reader_;
  // Only the next value's repetition level shows where a row ends: it is 0 for a new row, 1 for a
  // new message, and greater within a message.
  bool has_next_ = false;
  int16_t next_repetition_level_ = 0;
  std::optional<std::string_view> next_value_;  // Points into the reader's page.
};

}  // namespace baton
