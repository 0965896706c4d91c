// Generates noise text from a small grammar, for runs without a corpus.
#pragma once

#include "data/corpus/sentences.h"
#include "data/split.h"

namespace baton {

// Passes `sink` a fixed sequence of sentences for `split`, none of which is in the other split.
// Like real books, they sometimes use bAbI's names, locations and verbs, but never state a fact.
void GenerateProse(Split split, const SentenceSink& sink);

}  // namespace baton
