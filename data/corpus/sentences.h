// Splits a document into the chunks that are tokenized one at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "data/corpus/documents.h"

namespace baton {

using SentenceSink = std::function<void(std::string_view)>;
// Receives byte offsets at which the document can be cut: splitting the text before and after such
// an offset separately gives the same chunks.
using RestartSink = std::function<void(int64_t)>;

// Passes `sink` each sentence, with one leading space instead of the preceding whitespace and with
// its inner line breaks: "Go.\n\nI came\nhome." gives " Go." and " I came\nhome.". Text without
// sentence ends is split into runs of words, so that facts can still be inserted throughout it.
// `version` is DataOptions::version.
void SplitSentences(const BlockReader& read, int64_t version, const SentenceSink& sink,
                    const RestartSink& on_restart = {});

// Passes `sink` chunks that concatenate to the document. A chunk ends between a letter and a space
// where possible, because no tokenizer's pattern joins those into one word.
void SplitVerbatim(const BlockReader& read, const SentenceSink& sink,
                   const RestartSink& on_restart = {});

}  // namespace baton
