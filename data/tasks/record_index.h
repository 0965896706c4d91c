// The records that training or evaluation draws from, in order of their length.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/corpus/trained_overlap.h"
#include "data/tasks/record_set.h"

namespace baton {

// The document hashes that validation and evaluation must not contain.
class TrainedPrompts {
 public:
  // `earlier_documents`, if set, are those of the start checkpoint. Validation keeps the
  // uncheckable records, because their number changes when a run resumes.
  TrainedPrompts(const std::vector<RecordSet>& training_sets, const DocumentSet* earlier_documents,
                 bool omits_uncheckable);

  // The documents of `training_sets`, as a checkpoint stores them.
  const DocumentSet& documents() const { return documents_; }
  const std::string& key() const { return key_; }
  bool omits_uncheckable() const { return omits_uncheckable_; }

  // Returns a function that classifies a hash. Its arguments must ascend.
  std::function<TrainedStatus(uint64_t)> MakeAscendingLookup() const;

 private:
  std::vector<CachedArray<uint64_t>> sorted_hashes_;  // One per training set.
  DocumentSet documents_;
  DocumentSet other_documents_;  // The earlier ones that are not in documents_.
  uint64_t max_checkable_hash_;
  bool omits_uncheckable_;
  std::string key_;
};

// Sorted by CountRequiredTokens(), and then by file order. All methods are thread-safe.
class RecordIndex {
 public:
  RecordIndex() = default;
  // With `excluded`, omits its prompts, and repeated records, which would understate a score's
  // uncertainty.
  explicit RecordIndex(const RecordSet& records, const TrainedPrompts* excluded = nullptr);

  int64_t size() const { return entries_.size(); }
  int64_t GetItemIndex(int64_t index) const { return entries_[index].item_index; }
  int64_t GetRequiredTokens(int64_t index) const { return entries_[index].required_tokens; }
  // Returns the number of leading records that need at most `token_budget` tokens.
  int64_t CountFitting(int64_t token_budget) const;

  // The omitted records. A repeated one is not counted as trained too.
  int64_t repeated_count() const { return repeated_count_; }
  int64_t trained_count() const { return trained_count_; }
  // Omitted only with TrainedPrompts::omits_uncheckable().
  int64_t uncheckable_count() const { return uncheckable_count_; }

 private:
  struct Entry {
    auto operator<=>(const Entry&) const = default;

    int64_t required_tokens;
    int64_t item_index;
  };

  CachedArray<Entry> entries_;
  int64_t repeated_count_ = 0;
  int64_t trained_count_ = 0;
  int64_t uncheckable_count_ = 0;
};

}  // namespace baton
