#include "data/tasks/record_details.h"

#include <map>

#include "base/error.h"
#include "data/formats/unicode.h"
#include "data/shards/file_shards.h"
#include "data/tasks/record_encoder.h"

namespace baton {
namespace {

using DetailsByItem = std::map<int64_t, RecordDetails>;

std::string GetRecordQuestion(const RecordContent& content) {
  std::string_view text = content.prompt;
  if (content.messages.size() > 1) text = content.messages.end()[-2].content;
  if (text.size() <= kMaxRecordQuestionBytes) return std::string(text);
  text.remove_prefix(text.size() - kMaxRecordQuestionBytes);
  while (!IsUtf8(text)) text.remove_prefix(1);
  return std::string("…").append(text);
}

// Fills the elements of `details` that are in the shard `shard_index`, which was encoded from the
// records of `reader`. As in EncodeRecords(), each record that can be interpreted is one item.
void ReadShardDetails(const FileShards& shards, int64_t shard_index, RecordReader& reader,
                      const FieldNames& names, DetailsByItem& details) {
  int64_t item_index = shards.GetFirstItem(shard_index);
  const auto end = details.lower_bound(shards.GetFirstItem(shard_index + 1));
  for (auto next = details.lower_bound(item_index); next != end;) {
    std::optional<Record> record = reader.ReadNext();
    if (!record) reader.ThrowRecordError("the file changed while it was being read");
    std::string fields_json = std::move(record->other_fields_json);
    const auto content = InterpretRecord(*std::move(record), names);
    if (!content || item_index++ != next->first) continue;
    if (content->ComputeHashes().record !=
        shards.ReadMetadata<RecordMetadata>(next->first).hashes.record)
      reader.ThrowRecordError("the file changed while it was being read");
    next++->second = {GetRecordQuestion(*content), std::move(fields_json)};
  }
}

void ReadFileDetails(const FileShards& shards, int64_t file_index, const FieldNames& names,
                     const std::function<void()>& on_part, DetailsByItem& details) {
  RecordSchema schema = RecordSchema::ForRecords(names);
  schema.reads_other_fields = true;
  const InputFile& file = shards.files()[file_index];
  PartLoader loader(file.path, schema);
  for (int64_t part_index = 0; part_index < std::ssize(file.parts); ++part_index) {
    const int64_t shard_index = shards.GetFirstShardOfFile(file_index) + part_index;
    if (details.lower_bound(shards.GetFirstItem(shard_index)) ==
        details.lower_bound(shards.GetFirstItem(shard_index + 1)))
      continue;
    ReadShardDetails(shards, shard_index, *loader.Load(file.parts[part_index]).records, names,
                     details);
    on_part();
  }
}

}  // namespace

std::vector<RecordDetails> ReadRecordDetails(std::span<const RecordReference> records,
                                             const FieldNames& names,
                                             const std::function<void()>& on_part) {
  std::map<const FileShards*, DetailsByItem> details_by_data_set;
  for (const auto& [shards, item_index] : records)
    details_by_data_set[shards.get()].try_emplace(item_index);
  for (auto& [shards, details] : details_by_data_set) {
    for (int64_t file_index = 0; file_index < std::ssize(shards->files()); ++file_index)
      ReadFileDetails(*shards, file_index, names, on_part, details);
  }
  std::vector<RecordDetails> results;
  for (const auto& [shards, item_index] : records)
    results.push_back(details_by_data_set[shards.get()][item_index]);
  return results;
}

}  // namespace baton
