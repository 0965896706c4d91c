// The range of one file that belongs to a split of a corpus, and its sequential reader.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "data/corpus/corpus_source.h"
#include "data/corpus/documents.h"

namespace baton {

// The range is the whole file, unless it holds both splits. Offsets count the text of the file's
// documents, or in data version 1 the file's raw bytes.
struct CorpusFile {
  std::filesystem::path path;
  int64_t begin = 0;
  int64_t size_bytes = 0;
  int64_t total_bytes = 0;  // Of the whole file.
  // The indices, within the file, of the documents that overlap the range.
  int64_t document_begin = 0;
  int64_t document_end = 0;
  int64_t document_count = 0;  // Of the whole file.
  int64_t first_document = 0;  // The number of documents in the split's earlier files.
  bool has_records = false;    // Otherwise the file is one document.
};

// Data version 1 reads every format except Parquet as plain text.
bool IsReadAsRawText(const std::filesystem::path& file, int64_t version);

// If one file holds both splits, the test split is the last tenth of its documents, or of its bytes
// if it has only one document. Returns the index of the first test document.
int64_t FindFirstTestDocument(int64_t document_count);
int64_t FindTestOffset(int64_t document_bytes);

// Calls `visit` with the index within the file of each document in the range of `file`, and with a
// reader of its text in that range. Reads only file.path, file.begin and file.size_bytes.
void ReadCorpusFile(const CorpusFile& file, const CorpusSource& source,
                    const std::function<void(int64_t, const BlockReader&)>& visit);

}  // namespace baton
