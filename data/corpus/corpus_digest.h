// The digest of a Corpus. Stored runs and sweeps compare it, so its definition must not change.
#pragma once

#include <string>

#include "data/corpus/sentence_shards.h"

namespace baton {

struct CorpusDigest {
  std::string digest;
  // True if the sentence shards start with a separator that is not part of the corpus.
  bool skips_first_separator = false;
};

// Hashes the text of the sentences that have tokens, in groups of consecutive files, and then the
// groups' digests. A group needs a sequential pass, whose result is cached.
CorpusDigest ComputeCorpusDigest(const CorpusListing& listing, const ExcludedDocuments& excluded,
                                 const FileShards& sentences, const Tokenizer& tokenizer);

}  // namespace baton
