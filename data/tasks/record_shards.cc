#include "data/tasks/record_shards.h"

#include <algorithm>
#include <format>

#include "base/error.h"
#include "base/strings.h"
#include "data/shards/file_shards.h"

namespace baton {
namespace {

// Refuses a large file of chats before it has been read. Reading stops at the first pair.
void ThrowIfStartsWithChats(const std::filesystem::path& file, const RecordEncoder& encoder) {
  constexpr int kProbedRecordCount = 1000;
  const FieldNames& names = encoder.options().fields;
  const auto reader = RecordReader::Open(file, RecordSchema::ForRecords(names));
  int chat_count = 0;
  for (int index = 0; index < kProbedRecordCount; ++index) {
    std::optional<Record> record = reader->ReadNext();
    if (!record) return;
    const auto content = InterpretRecord(std::move(*record), names);
    if (content && !content->is_chat()) return;
    if (content) ++chat_count;
  }
  if (2 * chat_count > kProbedRecordCount)
    throw UserError("{} has chats, but {}", file.string(), encoder.chat_refusal());
}

// The result's `count` is the number of pairs.
PartSummary EncodeRecords(RecordReader* reader, const RecordEncoder& encoder, ShardWriter& writer) {
  PartSummary summary;
  if (reader == nullptr) return summary;
  while (std::optional<Record> record = reader->ReadNext()) {
    const auto content = InterpretRecord(std::move(*record), encoder.options().fields);
    summary.skipped.CountRecord(*reader,
                                content ? encoder.WriteItem(*content, writer) : content.error());
    if (content && !content->is_chat()) ++summary.count;
  }
  return summary;
}

// Returns the GetDataExtension() of each shard's file.
std::vector<std::string> ListShardFormats(const FileShards& shards) {
  std::vector<std::string> formats;
  for (const InputFile& file : shards.files())
    formats.insert(formats.end(), file.parts.size(), GetDataExtension(file.path));
  return formats;
}

}  // namespace

RecordSet OpenRecordFiles(const DataFiles& data_files, bool merges_formats,
                          const RecordEncoder& encoder, const DataCache& cache,
                          std::vector<std::string>& notes) {
  const Paths& files = data_files.files;
  const std::string source_name = files.size() == 1 ? files[0] : data_files.root;
  const bool refuses_chats = !encoder.chat_refusal().empty();
  if (refuses_chats) ThrowIfStartsWithChats(files[0], encoder);
  const auto shards = std::make_shared<const FileShards>(
      cache, encoder.settings(), ScanFiles(cache, files),
      RecordSchema::ForRecords(encoder.options().fields),
      [&](PartInput& input, ShardWriter& writer) {
        return EncodeRecords(input.content.records.get(), encoder, writer);
      });

  SkippedRecords skipped;
  int64_t pair_count = 0;
  for (int64_t file_index = 0; file_index < std::ssize(files); ++file_index) {
    const PartSummary summary = shards->SummarizeFile(file_index);
    skipped.Merge(summary.skipped);
    pair_count += summary.count;
  }
  const int64_t chat_count = skipped.total_count - skipped.skipped_count - pair_count;
  const bool has_chats = chat_count > 0 && 2 * pair_count < skipped.total_count;
  // The names of the fields are not the problem if chats were found under them.
  const bool has_found_chats = shards->item_count() > pair_count;
  if (std::string note = skipped.Summarize(has_found_chats ? "" : SkippedRecords::kFieldsAdvice);
      !note.empty())
    notes.push_back(std::move(note));
  if (skipped.total_count == 0) throw UserError("{} has no records", source_name);
  if (has_chats && refuses_chats)
    throw UserError("{} has chats, but {}", source_name, encoder.chat_refusal());
  if (chat_count > 0 && !has_chats) {
    notes.push_back(std::format(
        "skipped {} among {} other records; to train on chats too, list a file of them separately "
        "in data.records",
        FormatCount(chat_count, "chat"), pair_count));
  }

  RecordSet records(cache, shards, has_chats);
  const std::vector<std::string> formats = ListShardFormats(*shards);
  if (!merges_formats || std::ranges::count(formats, formats[0]) == std::ssize(formats))
    return records;
  if (const int64_t copy_count = records.RemoveCopiesInOtherFormats(formats); copy_count > 0) {
    notes.push_back(
        std::format("{} records are there in two file formats, and count once", copy_count));
  }
  return records;
}

}  // namespace baton
