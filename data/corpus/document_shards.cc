#include "data/corpus/document_shards.h"

#include <format>

#include "base/error.h"
#include "base/file_memo.h"
#include "base/strings.h"
#include "data/corpus/corpus_file.h"
#include "data/corpus/text_parts.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// In version 1, a record file or a file that is not valid text is one document of raw bytes.
InputFile ScanVersion1File(const fs::path& path, int64_t part_bytes,
                           const std::function<void()>& report_activity) {
  try {
    if (!IsRecordFile(path)) return ScanTextFile(path, {}, part_bytes, report_activity);
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): handled like a record file.
  }
  const std::string digest = HashFile(path, -1, report_activity);
  return {.path = path, .digest = std::format("{:016x}{}", HashText(digest), digest)};
}

PartSummary EncodeRecordPart(RecordReader& reader, const FieldNames& fields,
                             const Tokenizer* tokenizer, ShardWriter& writer) {
  PartSummary summary;
  const auto encode_document = [&](const BlockReader& read) {
    const std::string text = read();
    if (tokenizer != nullptr) writer.AppendTokens(tokenizer->Encode(text));
    writer.FinishItem(
        DocumentInfo{ParseDocumentHash(Digest().Update(text).FinalizeHex()), std::ssize(text)});
    summary.count += std::ssize(text);
    return true;
  };
  summary.skipped = ForEachDocument(reader, encode_document, fields);
  return summary;
}

}  // namespace

uint64_t ParseDocumentHash(std::string_view digest) {
  return std::stoull(std::string(digest.substr(0, 16)), nullptr, 16);
}

bool HasRecords(const fs::path& file, int64_t version) {
  return !IsReadAsRawText(file, version) && IsRecordFile(file);
}

std::vector<InputFile> ScanCorpusFiles(const CorpusSource& source, const Paths& files) {
  return ScanFiles(
      source.cache, files, std::format("corpus 1 {} {:?}", source.version, source.fields.text),
      [&](const fs::path& path, int64_t part_bytes, const std::function<void()>& report_activity) {
        if (HasRecords(path, source.version))
          return ScanRecordFile(path, part_bytes, report_activity);
        if (source.version == 1) return ScanVersion1File(path, part_bytes, report_activity);
        return ScanTextFile(path, source.fields, part_bytes, report_activity);
      });
}

FileShards EncodeDocuments(const CorpusSource& source, std::vector<InputFile> files,
                           const Tokenizer* tokenizer) {
  ShardSettings settings{std::format("indexing {}", source.config_key()), "documents 1"};
  if (tokenizer != nullptr) {
    settings = {std::format("tokenizing {}", source.config_key()),
                settings.key + ComputeTokenizerDigest(*tokenizer), tokenizer->vocab_size()};
  } else {
    for (InputFile& file : files)
      std::erase_if(file.parts,
                    [](const FilePart& part) { return part.format == PartFormat::kText; });
  }
  const auto encode_part = [&](PartInput& input, ShardWriter& writer) {
    if (input.content.records)
      return EncodeRecordPart(*input.content.records, source.fields, tokenizer, writer);
    const std::string& text = input.content.text;
    writer.AppendTokens(input.part.begin == 0 ? tokenizer->Encode(text)
                                              : tokenizer->EncodeContinuation(text));
    writer.FinishItem();
    return PartSummary{};
  };
  return {source.cache, settings, std::move(files), RecordSchema::ForDocuments(source.fields),
          encode_part};
}

}  // namespace baton
