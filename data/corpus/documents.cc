#include "data/corpus/documents.h"

#include <format>
#include <utility>

#include "base/error.h"
#include "data/corpus/data_path.h"
#include "data/formats/record_reader.h"
#include "data/formats/text_reader.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Throws a UserError if `head`, the start of the text file `file`, looks like a JSON record.
void ThrowIfJsonLines(const fs::path& file, std::string_view head, const FieldNames& fields) {
  if (!head.starts_with("{\"") || head.find(std::format("\"{}\":", fields.text)) >= head.find('\n'))
    return;
  throw UserError("{} holds JSON Lines; save it as a .jsonl file, so that its text fields are read",
                  file.string());
}

}  // namespace

bool IsRecordFile(const fs::path& file) {
  const std::string extension = GetDataExtension(file);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json" ||
         extension == ".parquet" || (extension != ".txt" && IsParquet(file));
}

SkippedRecords ForEachDocument(const fs::path& file,
                               const std::function<bool(const BlockReader&)>& visit,
                               const FieldNames& fields) {
  if (IsRecordFile(file))
    return ForEachDocument(*RecordReader::Open(file, RecordSchema::ForDocuments(fields)), visit,
                           fields);
  TextReader reader(file);
  std::string first_block = reader.ReadBlock();
  ThrowIfJsonLines(file, first_block, fields);
  visit([&] { return first_block.empty() ? reader.ReadBlock() : std::exchange(first_block, {}); });
  return {};
}

SkippedRecords ForEachDocument(RecordReader& reader,
                               const std::function<bool(const BlockReader&)>& visit,
                               const FieldNames& fields) {
  SkippedRecords skipped;
  while (std::optional<Record> record = reader.ReadNext()) {
    const auto text = record->fields.find(fields.text);
    const bool has_text = text != record->fields.end() && !text->second.empty();
    if (!skipped.CountRecord(reader, has_text ? "" : FindUnusableField(*record, {fields.text})))
      continue;
    if (!visit([&] { return std::exchange(text->second, {}); })) break;
  }
  return skipped;
}

}  // namespace baton
