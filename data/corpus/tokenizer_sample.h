// Selects the text of a corpus on which a tokenizer is trained.
#pragma once

#include "data/corpus/corpus_source.h"
#include "data/corpus/sentences.h"

namespace baton {

// Passes `sink` about 2 MiB from the beginnings of up to 64 evenly spaced files of the training
// split. Reads little more than that.
void SampleCorpusText(const CorpusSource& source, const SentenceSink& sink);

}  // namespace baton
