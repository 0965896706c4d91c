#include "data/corpus/tokenizer_sample.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "data/corpus/builtin_prose.h"
#include "data/corpus/document_shards.h"
#include "data/corpus/file_selection.h"
#include "data/corpus/sentence_shards.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

constexpr int64_t kCorpusSampleBytes = 2 << 20;
constexpr int64_t kCorpusSampleFileCount = 64;

// Returns the size of the training range of a file that holds both splits, or `max_bytes` if that
// is less. Stops reading once the test range is known to start later.
int64_t LimitToTrainingRange(const fs::path& path, const CorpusSource& source, int64_t max_bytes) {
  if (source.version == 1) {
    if (!IsReadAsRawText(path, source.version)) return max_bytes;
    return std::min(FindTestOffset(static_cast<int64_t>(fs::file_size(path))), max_bytes);
  }
  const bool has_records = HasRecords(path, source.version);
  std::vector<int64_t> offsets = {0};  // Of each document, and of the end.
  const auto get_test_offset = [&] {
    const int64_t count = std::ssize(offsets) - 1;
    return count < 2 ? FindTestOffset(offsets.back()) : offsets[FindFirstTestDocument(count)];
  };
  const auto measure_document = [&](const BlockReader& read) {
    offsets.push_back(offsets.back());
    for (std::string block = read(); !block.empty(); block = read()) {
      offsets.back() += std::ssize(block);
      if (!has_records && get_test_offset() >= max_bytes) return false;
    }
    return offsets.size() < 3 || get_test_offset() < max_bytes;
  };
  ForEachDocument(path, measure_document, source.fields);
  return std::min(get_test_offset(), max_bytes);
}

}  // namespace

void SampleCorpusText(const CorpusSource& source, const SentenceSink& sink) try {
  if (source.path == kBuiltin) return GenerateProse(Split::kTrain, sink);
  const FileSelection selection = SelectFiles(source, Split::kTrain);
  const int64_t count = std::min(kCorpusSampleFileCount, std::ssize(selection.files));
  for (int64_t index = 0; index < count; ++index) {
    // Counting decoded text rather than file bytes gives the same sample for LF and CRLF files.
    int64_t remaining_bytes = kCorpusSampleBytes / count;
    const auto emit_sentence = [&](std::string_view sentence) {
      if (remaining_bytes > 0) sink(sentence);
      remaining_bytes -= std::ssize(sentence);
    };
    CorpusFile file{.path = selection.files[index * std::ssize(selection.files) / count],
                    .size_bytes = 2 * remaining_bytes};
    if (selection.is_shared)
      file.size_bytes = LimitToTrainingRange(file.path, source, file.size_bytes);
    ReadCorpusFile(file, source, [&](int64_t, const BlockReader& read) {
      ChunkDocument(read, source, emit_sentence);
    });
  }
} catch (const UserError& error) {
  throw UserError("{}: {}", source.config_key(), error.what());
}

}  // namespace baton
