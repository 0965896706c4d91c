// One split of a corpus as separate documents, each of which is [BOS] text EOS.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/corpus/passages.h"
#include "data/corpus/trained_filter.h"
#include "data/tokenizer/special_tokens.h"

namespace baton {

class DocumentCorpus {
 public:
  // A training split holds out `held_out_fraction` of its distinct documents, those with the
  // highest hashes. If it has few documents or one that dominates, it holds out that fraction of
  // the end of each.
  DocumentCorpus(const CorpusSource& source, Split split, const Tokenizer& tokenizer,
                 const SpecialTokens& special_tokens, double held_out_fraction);

  const CorpusListing& listing() const { return listing_; }
  const SortedDocuments& sorted() const { return sorted_; }
  bool holds_out_tails() const { return holds_out_tails_; }
  // The documents with higher hashes are held out.
  uint64_t max_training_hash() const { return max_training_hash_; }
  double held_out_fraction() const { return held_out_fraction_; }
  // Returns messages about the corpus for the log.
  std::vector<std::string> FormatNotes() const;

  // Adds the documents that this training split trains on.
  void AddTrainingDocuments(TrainedFilter& filter) const {
    filter.Add(sorted_, max_training_hash_);
  }
  std::unique_ptr<PassageList> ListTrainingPassages() const;

  struct EvalPassages {
    std::unique_ptr<PassageList> passages;
    std::string digest;  // Of the documents' text.
    std::vector<std::string> notes;
  };
  // Lists the held-out part of a training split or all of a test split, without repeated documents
  // and those that `filter` does not classify as unseen. Throws a UserError if nothing remains.
  EvalPassages ListEvalPassages(TrainedFilter filter) const;

 private:
  void SelectHeldOutPart();
  void FindRangeOfPartialDocument(const Tokenizer& tokenizer);
  // Returns the training part and the evaluation part. Either may have no labels.
  std::pair<Passage, Passage> SplitDocument(const ListedDocument& document) const;
  std::string FormatKey() const;

  CorpusListing listing_;
  SortedDocuments sorted_;
  bool has_bos_;
  bool has_eos_;
  double held_out_fraction_;
  bool holds_out_tails_ = false;
  uint64_t max_training_hash_ = 0;
  std::optional<TokenRange> partial_range_;  // Of a document that holds both splits.
};

}  // namespace baton
