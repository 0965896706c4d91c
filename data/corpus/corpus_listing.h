// Lists the files, and the documents within them, that make up one split of a corpus.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/corpus/corpus_file.h"
#include "data/corpus/corpus_source.h"
#include "data/corpus/split_files.h"
#include "data/shards/file_shards.h"

namespace baton {

struct ListedDocument {
  // Orders equal documents by their position.
  bool operator<(const ListedDocument& other) const {
    return std::pair(hash, index) < std::pair(other.hash, other.index);
  }
  int64_t token_count() const { return tokens.end - tokens.begin; }

  uint64_t hash = 0;  // DocumentInfo::hash.
  int64_t index = 0;  // CorpusFile::first_document plus the index within the file.
  TokenRange tokens;  // In CorpusListing::shards().
};

// Memory use depends only on the number of files and parts.
class CorpusListing {
 public:
  // Assigns files to splits by their names (see SplitFiles). If no name indicates a split, about a
  // tenth of the files, or the last tenth of a single file, are the test split. With a `tokenizer`,
  // the documents are tokenized too.
  CorpusListing(CorpusSource source, Split split, const Tokenizer* tokenizer = nullptr);

  const CorpusSource& source() const { return source_; }
  Split split() const { return split_; }
  const std::vector<CorpusFile>& files() const { return files_; }  // Sorted by path.
  // One element per file.
  const std::vector<InputFile>& scanned_files() const { return scanned_files_; }
  const std::shared_ptr<const FileShards>& shards() const { return shards_; }
  // Identifies the documents and their tokens, for the keys of derived cache entries.
  const std::string& key() const { return key_; }

  // True if a single file holds both splits.
  bool is_shared() const { return is_shared_; }
  // True if a single document holds both splits.
  bool is_partial_document() const { return is_shared_ && files_[0].document_count == 1; }

  // Calls `visit` for each document in order. The tokens of a partial document are all of them.
  void ForEachDocument(const std::function<void(const ListedDocument&)>& visit) const;

  // Returns messages for the log, the first of which gives the size of the split.
  std::vector<std::string> FormatNotes(int64_t token_count) const;

 private:
  CorpusFile DescribeFile(int64_t file_index) const;
  void SelectSplitOfSharedFile();
  void CheckFiles();

  CorpusSource source_;
  Split split_;
  bool is_shared_ = false;
  std::vector<InputFile> scanned_files_;
  std::shared_ptr<const FileShards> shards_;
  std::vector<CorpusFile> files_;
  std::vector<std::string> notes_;
  std::string key_;
};

}  // namespace baton
