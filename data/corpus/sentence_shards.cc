#include "data/corpus/sentence_shards.h"

#include <format>
#include <limits>
#include <utility>

#include "data/corpus/text_parts.h"
#include "data/shards/parallel_jobs.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {
namespace {

void ReadDocumentSentences(const BlockReader& read, const CorpusSource& source, bool is_start,
                           const CorpusSentenceSink& sink) {
  ChunkDocument(read, source, [&](std::string_view sentence) {
    sink(sentence, std::exchange(is_start, false) && source.is_verbatim);
  });
}

// Cuts the range of a text file where the chunking can start again with the same result.
std::vector<FilePart> CutAtSentences(const CorpusFile& file, const CorpusSource& source,
                                     std::string_view file_key) {
  const int64_t part_bytes = source.cache.options().part_bytes;
  const auto compute_parts = [&] {
    std::vector<int64_t> cuts = {0};
    int64_t size_bytes = 0;
    ReadCorpusFile(file, source, [&](int64_t, const BlockReader& read) {
      const auto counting_read = [&] {
        std::string block = read();
        size_bytes += std::ssize(block);
        source.cache.ReportProgress("finding sentences", 1.0 * size_bytes / file.size_bytes);
        return block;
      };
      ChunkDocument(
          counting_read, source, [](std::string_view) {},
          [&](int64_t offset) {
            if (offset - cuts.back() >= part_bytes) cuts.push_back(offset);
          });
    });
    cuts.push_back(size_bytes);
    // A test range starts at a character boundary near file.begin, and extends to the end.
    for (int64_t& cut : cuts) cut += file.begin > 0 ? file.total_bytes - size_bytes : 0;
    return std::string(ViewBytes<FilePart>(
        MakeTextParts(file.path, cuts, [&] { source.cache.ReportProgress(); })));
  };
  const std::string serialized = source.cache.Memoize(
      std::format("sentence parts 1 {} {} {}", file_key, source.is_verbatim, part_bytes),
      compute_parts);
  std::vector<FilePart> parts;
  for (std::string_view bytes = serialized; !bytes.empty();)
    parts.push_back(ConsumeValue<FilePart>(bytes));
  return parts;
}

// Returns the parts of one file that hold sentences of the split. An empty part stands for the
// whole range, which is read by ReadCorpusFile.
InputFile SelectParts(const CorpusListing& listing, const ExcludedDocuments& excluded,
                      int64_t file_index) {
  const CorpusSource& source = listing.source();
  const CorpusFile& file = listing.files()[file_index];
  InputFile input = listing.scanned_files()[file_index];
  input.digest += std::format(" {} {}", file.begin, file.size_bytes);
  const int64_t excluded_count =
      excluded.CountInRange(file.first_document, file.first_document + file.document_count);
  if (excluded_count > 0) input.digest += std::format(" {} {}", excluded.key, file.first_document);
  if (excluded_count == file.document_end - file.document_begin) {
    input.parts.clear();
  } else if (source.version == 1 ||
             (file.has_records ? listing.is_partial_document()
                               : file.total_bytes <= source.cache.options().part_bytes)) {
    input.parts = {{.size_bytes = file.size_bytes}};
  } else if (!file.has_records) {
    input.parts = CutAtSentences(file, source, input.digest);
  }
  return input;
}

// Passes `sink` the sentences of a part of a record file.
void ReadRecordSentences(const CorpusListing& listing, const ExcludedDocuments& excluded,
                         PartInput& input, const CorpusSentenceSink& sink) {
  const CorpusFile& file = listing.files()[input.file_index];
  const FileShards& index = *listing.shards();
  int64_t document =
      index.GetFirstItem(index.GetFirstShardOfFile(input.file_index) + input.part_index) -
      index.GetFirstItemOfFile(input.file_index);
  const auto read_document = [&](const BlockReader& read) {
    if (document >= file.document_begin && document < file.document_end &&
        !excluded.Contains(file.first_document + document))
      ReadDocumentSentences(read, listing.source(), /*is_start=*/true, sink);
    return ++document < file.document_end;
  };
  ForEachDocument(*input.content.records, read_document, listing.source().fields);
}

}  // namespace

void ChunkDocument(const BlockReader& read, const CorpusSource& source, const SentenceSink& sink,
                   const RestartSink& on_restart) {
  if (source.is_verbatim) return SplitVerbatim(read, sink, on_restart);
  SplitSentences(read, source.version, sink, on_restart);
}

void ReadSentences(const CorpusFile& file, const CorpusSource& source,
                   const ExcludedDocuments& excluded, const CorpusSentenceSink& sink) {
  CorpusFile range = file;
  // In version 1, size_bytes is the compressed size of a Parquet file, so it cannot be the limit.
  if (source.version == 1 && file.has_records)
    range.size_bytes = std::numeric_limits<int64_t>::max() - file.begin;
  ReadCorpusFile(range, source, [&](int64_t document, const BlockReader& read) {
    if (!excluded.Contains(file.first_document + document))
      ReadDocumentSentences(read, source, /*is_start=*/true, sink);
  });
}

std::vector<int32_t> EncodeSentence(const Tokenizer& tokenizer, std::string_view sentence,
                                    bool starts_document) {
  return starts_document ? tokenizer.Encode(sentence) : tokenizer.EncodeContinuation(sentence);
}

std::string FormatSentenceSettings(const CorpusSource& source, const Tokenizer& tokenizer) {
  return std::format("sentences 1 {} {} {} {:?} {}", source.is_verbatim, source.version,
                     source.separator, source.fields.text, ComputeTokenizerDigest(tokenizer));
}

FileShards EncodeSentences(const CorpusListing& listing, const ExcludedDocuments& excluded,
                           const Tokenizer& tokenizer) {
  const CorpusSource& source = listing.source();
  std::vector<InputFile> files(listing.files().size());
  RunParallelJobs(source.cache, std::ssize(files), [&](int64_t file_index, JobTurn&) {
    files[file_index] = SelectParts(listing, excluded, file_index);
    return true;
  });
  const auto encode_part = [&](PartInput& input, ShardWriter& writer) {
    PartSummary summary;
    const auto write_sentence = [&](std::string_view sentence, bool starts_document) {
      const std::vector<int32_t> tokens = EncodeSentence(tokenizer, sentence, starts_document);
      if (tokens.empty()) {
        ++summary.count;
        return;
      }
      if (starts_document) writer.AppendTokens(source.separator);
      writer.AppendTokens(tokens);
      writer.FinishItem();
    };
    if (input.content.records) {
      ReadRecordSentences(listing, excluded, input, write_sentence);
    } else if (input.part.begin == input.part.end) {
      ReadSentences(listing.files()[input.file_index], source, excluded, write_sentence);
    } else {
      ReadDocumentSentences([&] { return std::exchange(input.content.text, {}); }, source,
                            input.part_index == 0, write_sentence);
    }
    return summary;
  };
  return {source.cache,
          {std::format("tokenizing {}", source.config_key()),
           FormatSentenceSettings(source, tokenizer), tokenizer.vocab_size()},
          std::move(files),
          RecordSchema::ForDocuments(source.fields),
          encode_part};
}

}  // namespace baton
