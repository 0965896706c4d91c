// Finds the documents of a split that are also training data, in bounded memory.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "data/corpus/sorted_documents.h"
#include "data/corpus/trained_overlap.h"

namespace baton {

class TrainedFilter {
 public:
  // For the documents of `listing`.
  explicit TrainedFilter(const CorpusListing& listing) : is_shared_(listing.is_shared()) {}
  // Also adds the training splits of source.excluded_corpora and, for a test split, that of the
  // corpus itself and source.trained_documents.
  static TrainedFilter ForListing(const CorpusListing& listing);

  // Adds the documents of `training` whose hash is at most `max_hash`.
  void Add(const SortedDocuments& training,
           uint64_t max_hash = std::numeric_limits<uint64_t>::max());
  // Adds the documents of a checkpoint. Call it at most once.
  void AddCheckpoint(const DocumentSet& trained_documents);

  bool empty() const { return key_.empty(); }
  // For derived cache entries.
  const std::string& key() const { return key_; }
  // The hashes of successive calls must not decrease.
  TrainedStatus Classify(uint64_t hash);

 private:
  struct TrainingSplit {
    ArrayCursor<ListedDocument> cursor;
    uint64_t max_hash;
  };

  bool IsListed(const DocumentSet& documents, uint64_t hash) const;

  bool is_shared_;
  std::string key_;
  std::vector<TrainingSplit> splits_;
  DocumentSet partial_documents_;
  DocumentSet checkpoint_documents_;
  // Whether an earlier hash was in checkpoint_documents_ and in no training split.
  bool has_checkpoint_overlap_ = false;
};

// The documents that TrainedFilter::ForListing() finds.
struct ExcludedDocuments {
  // Throws a UserError if that is all of them.
  explicit ExcludedDocuments(const CorpusListing& listing);

  // Both take ListedDocument::index.
  int64_t CountInRange(int64_t begin, int64_t end) const;
  bool Contains(int64_t index) const { return CountInRange(index, index + 1) > 0; }

  std::string key;
  CachedArray<int64_t> indices;    // Ascending.
  std::vector<std::string> notes;  // For the log.
};

}  // namespace baton
