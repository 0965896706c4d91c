#include "data/tasks/task.h"

#include <algorithm>
#include <cmath>

#include "data/corpus/corpus.h"

namespace baton {

int64_t StageSampling::GetMinSegmentCount() const {
  // The tolerance keeps 0.1 * 30, which is slightly above 3 in fp64, from rounding up to 4.
  const auto min_count =
      static_cast<int64_t>(std::ceil(min_length_fraction * segment_count - 1e-9));
  return mixes_lengths ? std::clamp<int64_t>(min_count, 1, segment_count) : segment_count;
}

CorpusSource TaskContext::ResolveSource(CorpusSource source) const {
  if (source.is_verbatim && options.version > 1)
    source.separator = special_tokens.GetDocumentSeparator();
  source.cache = cache;
  source.trained_documents = trained_documents;
  return source;
}

std::shared_ptr<const Corpus> TaskContext::OpenCorpus(const CorpusSource& source) {
  auto corpus = std::make_shared<Corpus>(ResolveSource(source), tokenizer, split());
  notes.insert(notes.end(), corpus->notes().begin(), corpus->notes().end());
  documents.Insert(corpus->documents().hashes());
  return corpus;
}

}  // namespace baton
