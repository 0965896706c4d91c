// The two forms of the task `text` on one corpus. Every token of a sample but the first is a label.
#pragma once

#include <memory>

#include "data/corpus/document_corpus.h"
#include "data/tasks/task.h"

namespace baton {

// Takes windows of the corpus as one token sequence.
std::unique_ptr<Task> CreateJoinedTextTask(const CorpusSource& source, TaskContext& context);

// Takes windows within single documents. Evaluation uses those that `filter` calls unseen.
std::unique_ptr<Task> CreateDocumentTextTask(const DocumentCorpus& corpus, TrainedFilter filter,
                                             TaskContext& context);

}  // namespace baton
