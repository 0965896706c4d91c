// Encodes a split of a corpus as one token sequence, in which each sentence is an item.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "data/corpus/sentences.h"
#include "data/corpus/trained_filter.h"

namespace baton {

// Calls SplitVerbatim if source.is_verbatim, and otherwise SplitSentences.
void ChunkDocument(const BlockReader& read, const CorpusSource& source, const SentenceSink& sink,
                   const RestartSink& on_restart = {});

// `starts_document` is set for the first sentence of a verbatim document. Noise is one continuous
// text, whose sentences all start with a space.
using CorpusSentenceSink = std::function<void(std::string_view sentence, bool starts_document)>;

// Passes `sink` the sentences of the documents of `file` that are not excluded.
void ReadSentences(const CorpusFile& file, const CorpusSource& source,
                   const ExcludedDocuments& excluded, const CorpusSentenceSink& sink);

std::vector<int32_t> EncodeSentence(const Tokenizer& tokenizer, std::string_view sentence,
                                    bool starts_document);

// Returns what the sentences' tokens depend on, apart from the input.
std::string FormatSentenceSettings(const CorpusSource& source, const Tokenizer& tokenizer);

// source.separator precedes every document, even the first. A sentence without tokens is no item,
// and PartSummary::count counts those. InputFile::digest covers the file's range and exclusions.
FileShards EncodeSentences(const CorpusListing& listing, const ExcludedDocuments& excluded,
                           const Tokenizer& tokenizer);

}  // namespace baton
