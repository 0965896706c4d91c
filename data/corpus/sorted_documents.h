// The documents of a split in order of their hashes, which makes duplicates adjacent and lets
// splits be compared by merging.
#pragma once

#include <cstdint>
#include <string>

#include "data/corpus/corpus_listing.h"
#include "data/corpus/document_set.h"
#include "data/shards/cached_array.h"

namespace baton {

struct DocumentTotals {
  int64_t distinct_count = 0;
  int64_t token_count = 0;
  int64_t max_token_count = 0;  // Of one document.
};

struct SortedDocuments {
  explicit SortedDocuments(const CorpusListing& listing);

  // Returns what a checkpoint stores about a training split.
  DocumentSet CollectHashes() const;

  std::string key;  // For derived cache entries.
  bool is_partial_document = false;
  CachedArray<ListedDocument> documents;
  DocumentTotals totals;
  // A digest of the documents' hashes in their original order. It depends only on their text.
  std::string digest;
};

}  // namespace baton
