#include "data/corpus/corpus_file.h"

#include <algorithm>
#include <limits>

#include "data/corpus/file_selection.h"
#include "data/formats/text_reader.h"

namespace baton {
namespace {

// Returns a reader of the characters of `read` that start in the byte range [begin, end).
BlockReader SliceDocument(const BlockReader& read, int64_t begin, int64_t end) {
  return [&read, begin, end, offset = int64_t{0}]() mutable {
    while (offset < end) {
      const std::string block = read();
      if (block.empty()) break;
      const auto align_to_character = [&](int64_t position) {
        size_t aligned = std::clamp<int64_t>(position - offset, 0, std::ssize(block));
        while (aligned > 0 && aligned < block.size() && (block[aligned] & 0xC0) == 0x80) ++aligned;
        return aligned;
      };
      const size_t first = align_to_character(begin), last = align_to_character(end);
      offset += std::ssize(block);
      if (first < last) return block.substr(first, last - first);
    }
    return std::string();
  };
}

}  // namespace

bool IsReadAsRawText(const std::filesystem::path& file, int64_t version) {
  return version == 1 && GetLowerCaseExtension(file) != ".parquet";
}

int64_t FindFirstTestDocument(int64_t document_count) {
  return document_count - std::max<int64_t>(document_count / kTestSplitDivisor, 1);
}

int64_t FindTestOffset(int64_t document_bytes) {
  return document_bytes - document_bytes / kTestSplitDivisor;
}

void ReadCorpusFile(const CorpusFile& file, const CorpusSource& source,
                    const std::function<void(int64_t, const BlockReader&)>& visit) {
  if (IsReadAsRawText(file.path, source.version)) {
    TextReader reader(file.path, file.begin, file.size_bytes);
    return visit(0, [&] { return reader.ReadBlock(); });
  }
  const int64_t end = file.begin + file.size_bytes;
  int64_t offset = 0, document_index = 0;
  const auto visit_document = [&](const BlockReader& read) {
    const int64_t begin = offset;
    const BlockReader counting_read = [&] {
      std::string block = read();
      offset += std::ssize(block);
      source.cache.ReportProgress();
      return block;
    };
    visit(document_index++, SliceDocument(counting_read, file.begin - begin, end - begin));
    // Consume the rest of the document, so that `offset` reaches the start of the next one.
    while (offset < end && !counting_read().empty()) {
    }
    return offset < end;
  };
  ForEachDocument(file.path, visit_document, source.fields);
}

}  // namespace baton
