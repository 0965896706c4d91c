// The location of a corpus, and the settings with which it is tokenized.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "data/corpus/document_set.h"
#include "data/options.h"
#include "data/shards/data_cache.h"

namespace baton {

// Returns options.cache_directory, or else $BATON_CACHE, or else baton/ in the user's cache
// directory.
std::filesystem::path GetCacheDirectory(const DataOptions& options);

// Returns options.text_paths, or else the noise.
PathMix GetTextPaths(const DataOptions& options);

struct CorpusSource {
  // The noise of the story tasks, which is split into sentences.
  static CorpusSource ForNoise(const DataOptions& options);
  // Corpus `path_index` of the language-modeling task, which is read verbatim.
  static CorpusSource ForText(const DataOptions& options, int64_t path_index = 0);
  // Returns the sources that options.tasks read.
  static std::vector<CorpusSource> ListRequired(const DataOptions& options);

  const char* config_key() const { return is_verbatim ? "data.text" : "data.noise"; }
  std::filesystem::path GetCacheDirectory() const { return cache.directory(); }

  std::string path;  // A file, a directory, a glob pattern or kBuiltin.
  DataCache cache;
  bool is_verbatim = false;  // Preserves the whitespace between sentences.
  int64_t version = kDataVersion;
  FieldNames fields;
  std::vector<int32_t> separator;  // The tokens between two documents.
  // Excluded from the test split, in addition to the documents of the current training split.
  const DocumentSet* trained_documents = nullptr;
  // The paths of other corpora, whose training documents are excluded from this one.
  std::vector<std::string> excluded_corpora;
};

}  // namespace baton
