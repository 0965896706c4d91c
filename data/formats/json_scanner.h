// Finds the records of a JSON array, or of a sequence of objects such as JSON Lines, without
// parsing them. A record of a sequence may span lines or share one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/formats/file_parts.h"
#include "data/formats/input_stream.h"

namespace baton {

struct JsonRecordText {
  std::string_view text;        // From brace to brace. Valid until the next ReadNext().
  bool has_non_finite = false;  // It may have a NaN or an Infinity outside its strings.
  std::string problem;          // If not empty, the record is malformed and `text` is empty.
};

class JsonScanner {
 public:
  // Scans a whole file.
  explicit JsonScanner(InputStream stream);
  // Scans `part`, at whose beginning `stream` is.
  JsonScanner(InputStream stream, const FilePart& part);

  // Returns std::nullopt at the end. In a sequence, continues on the line after a malformed record.
  // Throws a UserError for a malformed array, and at the end of a file that is mostly malformed.
  std::optional<JsonRecordText> ReadNext();

  // Returns the position of the last record read, such as "train.jsonl:3: record 2".
  std::string GetLocation() const;
  // Returns an empty part that begins after the last record read.
  FilePart MakeNextPart() const;
  // The offset up to which the file decided what ReadNext() has returned so far.
  int64_t examined_offset() const { return examined_offset_; }

 private:
  [[noreturn]] void ThrowError(std::string_view problem) const;
  void Consume(size_t byte_count);
  // Returns the next character after whitespace without consuming it, or std::nullopt at the end.
  std::optional<char> SkipWhitespace();
  bool SeekNextRecord();
  JsonRecordText ReadObject();
  void SkipMalformedRecord();

  InputStream stream_;
  PartFormat format_ = PartFormat::kJsonLines;
  std::optional<int64_t> end_record_index_;  // Only for a part.
  bool is_finished_ = false;
  int64_t line_number_ = 1;
  int64_t record_line_number_ = 1;
  int64_t record_count_ = 0;
  int64_t examined_offset_ = 0;
  size_t indentation_ = 0;  // Of the last record read.
  SkippedRecords malformed_;
};

}  // namespace baton
