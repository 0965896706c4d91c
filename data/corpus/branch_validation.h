// Keeps what a branch's start checkpoint was trained on out of its validation documents. A resumed
// run's checkpoint also lists the run's own documents, which must not change the result.
#pragma once

#include <string>
#include <vector>

#include "data/corpus/document_corpus.h"

namespace baton {

// Returns what a checkpoint lists for the training split `corpus`: the documents that are not held
// out, and one entry that identifies the corpus and its held-out part.
DocumentSet CollectCheckpointEntries(const DocumentCorpus& corpus);

// Adds `checkpoint_documents` to `filter` if `can_exclude` and some held-out documents of `corpus`
// remain. Otherwise returns a warning for the log if they may be training data. `can_exclude`
// requires that this run's checkpoints list the same held-out documents as `checkpoint_documents`.
std::vector<std::string> ExcludeCheckpointDocuments(const DocumentCorpus& corpus,
                                                    const DocumentSet& checkpoint_documents,
                                                    bool can_exclude, TrainedFilter& filter);

}  // namespace baton
