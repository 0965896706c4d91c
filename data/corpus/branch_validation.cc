#include "data/corpus/branch_validation.h"

#include <algorithm>
#include <format>

#include "base/strings.h"

namespace baton {
namespace {

// The value is small, so that a full DocumentSet keeps it.
uint64_t ComputeHoldOutEntry(const DocumentCorpus& corpus) {
  return HashText(std::format("{} {}", corpus.sorted().digest, corpus.held_out_fraction())) >> 32;
}

bool HasUnseenHeldOutDocument(const DocumentCorpus& corpus, TrainedFilter filter) {
  for (ArrayCursor cursor(corpus.sorted().documents); !cursor.is_finished(); cursor.Advance()) {
    const ListedDocument& document = cursor.value();
    if (document.hash > corpus.max_training_hash() && document.token_count() > 0 &&
        filter.Classify(document.hash) == TrainedStatus::kUnseen)
      return true;
  }
  return false;
}

// Returns true if the checkpoint was trained on a part of `corpus`, and never with its hold-out.
bool WasTrainedWithOtherHoldOut(const DocumentCorpus& corpus,
                                const DocumentSet& checkpoint_documents) {
  if (checkpoint_documents.Contains(ComputeHoldOutEntry(corpus))) return false;
  // A partial document has the same held-out tail whether or not documents are joined.
  if (corpus.sorted().is_partial_document)
    return checkpoint_documents.Contains(corpus.sorted().documents[0].hash);
  return std::ranges::any_of(corpus.sorted().CollectHashes().hashes(), [&](uint64_t hash) {
    return WasTrainedOn(checkpoint_documents, hash);
  });
}

}  // namespace

DocumentSet CollectCheckpointEntries(const DocumentCorpus& corpus) {
  std::vector<uint64_t> hashes = corpus.sorted().CollectHashes().hashes();
  std::erase_if(hashes, [&](uint64_t hash) { return hash > corpus.max_training_hash(); });
  hashes.push_back(ComputeHoldOutEntry(corpus));
  DocumentSet entries;
  entries.Insert(hashes);
  return entries;
}

std::vector<std::string> ExcludeCheckpointDocuments(const DocumentCorpus& corpus,
                                                    const DocumentSet& checkpoint_documents,
                                                    bool can_exclude, TrainedFilter& filter) {
  if (can_exclude && !corpus.holds_out_tails()) {
    TrainedFilter extended_filter = filter;
    extended_filter.AddCheckpoint(checkpoint_documents);
    if (HasUnseenHeldOutDocument(corpus, extended_filter)) {
      filter = std::move(extended_filter);
      return {};
    }
  } else if (!WasTrainedWithOtherHoldOut(corpus, checkpoint_documents)) {
    return {};
  }
  return {std::format(
      "data.text: the start checkpoint was trained on documents of {}, so validation may use its "
      "training data; if it was trained on joined documents, data.join_documents=true keeps its "
      "validation text",
      corpus.listing().source().path)};
}

}  // namespace baton
