#include "data/formats/json_scanner.h"

#include <algorithm>
#include <format>
#include <utility>

#include "base/strings.h"
#include "data/formats/json_extent.h"
#include "data/formats/unicode.h"

namespace baton {

JsonScanner::JsonScanner(InputStream stream) : stream_(std::move(stream)) {
  if (SkipWhitespace() != '[') return;
  Consume(1);
  format_ = PartFormat::kJsonArray;
}

JsonScanner::JsonScanner(InputStream stream, const FilePart& part)
    : stream_(std::move(stream)),
      format_(part.format),
      end_record_index_(part.first_record_index + part.record_count),
      line_number_(part.first_line_number),
      record_count_(part.first_record_index) {}

std::optional<JsonRecordText> JsonScanner::ReadNext() {
  is_finished_ = is_finished_ || record_count_ == end_record_index_ || !SeekNextRecord();
  if (is_finished_) {
    // Callers sum their counts over files, which would hide one unreadable file among many.
    if (!end_record_index_) malformed_.Summarize("");
    return std::nullopt;
  }
  const bool is_object = SkipWhitespace() == '{';
  record_line_number_ = line_number_;
  if (!is_object && (format_ == PartFormat::kJsonArray || record_count_ == 1)) {
    ThrowError(
        "expected a JSON object; the file must be a JSON array or JSON Lines, in UTF-8, or "
        "Parquet");
  }
  JsonRecordText record =
      is_object ? ReadObject() : JsonRecordText{.problem = "expected a JSON object"};
  if (!record.problem.empty()) {
    if (format_ == PartFormat::kJsonArray) ThrowError(record.problem);
    SkipMalformedRecord();
  } else if (!IsUtf8(record.text)) {
    record = {.problem = std::string(kNotUtf8Message)};
  }
  examined_offset_ = std::max(examined_offset_, stream_.offset());
  ++malformed_.total_count;
  if (!record.problem.empty() && malformed_.skipped_count++ == 0)
    malformed_.first_problem = std::format("{}: {}", GetLocation(), record.problem);
  return record;
}

std::string JsonScanner::GetLocation() const {
  return std::format("{}:{}: record {}", stream_.path().string(), record_line_number_,
                     record_count_);
}

FilePart JsonScanner::MakeNextPart() const {
  return {format_, stream_.offset(), stream_.offset(), 0, line_number_, record_count_};
}

void JsonScanner::ThrowError(std::string_view problem) const {
  throw UserError("{}: {}", GetLocation(), problem);
}

void JsonScanner::Consume(size_t byte_count) {
  const std::string_view bytes = stream_.Peek(0).substr(0, byte_count);
  // Unlike std::count(), memchr() is vectorized.
  for (size_t offset = 0; (offset = bytes.find('\n', offset)) != std::string::npos; ++offset)
    ++line_number_;
  stream_.Consume(byte_count);
}

std::optional<char> JsonScanner::SkipWhitespace() {
  while (true) {
    const std::string_view bytes = stream_.Peek(kByteOrderMark.size());
    if (bytes.empty()) return std::nullopt;
    // Concatenated files have a byte order mark between records.
    const bool is_mark = bytes.starts_with(kByteOrderMark);
    if (!is_mark && !IsSpace(bytes[0])) return bytes[0];
    indentation_ = bytes[0] == '\n' ? 0 : indentation_ + 1;
    Consume(is_mark ? kByteOrderMark.size() : 1);
  }
}

// Consumes the separator before a record and counts that record. Returns false at the end.
bool JsonScanner::SeekNextRecord() {
  ++record_count_;
  indentation_ = 0;
  const std::optional<char> next = SkipWhitespace();
  record_line_number_ = line_number_;
  if (format_ == PartFormat::kJsonLines) return next.has_value();
  if (!next) ThrowError("the file ends before the array's closing ]");
  if (next == ']') {
    Consume(1);
    if (SkipWhitespace()) ThrowError("text follows the array's end");
    return false;
  }
  if (record_count_ == 1) return true;
  if (next != ',') ThrowError("a comma must come between records");
  Consume(1);
  return true;
}

// Consumes nothing if the result has a problem.
JsonRecordText JsonScanner::ReadObject() {
  std::string_view bytes = stream_.Peek(1);
  std::optional<JsonExtent> extent;
  while (!(extent = FindJsonExtent(bytes.substr(0, kMaxRecordBytes)))) {
    const size_t size = bytes.size();
    if (size >= kMaxRecordBytes) ThrowError("the record is larger than the limit of 1 GiB");
    bytes = stream_.Peek(std::min(2 * size, kMaxRecordBytes));
    if (bytes.size() > size) continue;
    extent = {.size = size, .problem = "the file ends inside the record"};
    break;
  }
  examined_offset_ = std::max<int64_t>(examined_offset_, stream_.offset() + extent->size);
  if (!extent->problem.empty()) return {.problem = extent->problem};
  Consume(extent->size);
  return {bytes.substr(0, extent->size), extent->has_non_finite};
}

// Skips the record's first line and, in case it is pretty-printed, the following lines that are
// indented further or start with its closing brace.
void JsonScanner::SkipMalformedRecord() {
  constexpr size_t kMaxIndentation = 1024;
  while (true) {
    std::string_view bytes = stream_.Peek(1);
    if (bytes.empty()) return;
    const size_t line_end = bytes.find_first_of("\r\n");
    Consume(std::min(line_end, bytes.size()));
    if (line_end == std::string::npos) continue;
    bytes = stream_.Peek(kMaxIndentation).substr(0, kMaxIndentation);
    const size_t next = bytes.find_first_not_of(" \t\r\n");
    if (next == std::string::npos) return;
    const size_t indentation = next - 1 - bytes.find_last_of("\r\n", next);
    if (indentation <= indentation_ && bytes[next] != '}') return;
    Consume(next);
  }
}

}  // namespace baton
