// Compares documents with a checkpoint's DocumentSet. A full set lists only the smallest hashes,
// which are a uniform sample of the trained documents.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "data/corpus/corpus_source.h"

namespace baton {

// Returns the hash up to which `trained_documents` lists every trained document.
uint64_t GetMaxCheckableHash(const DocumentSet& trained_documents);

// The result of comparing one document with the training data.
enum class TrainedStatus : uint8_t {
  kUnseen,
  kTrained,
  // Above GetMaxCheckableHash(), in data of which only the checkpoint shows a part to be trained.
  kUncheckable,
};

// Returns a log line about `count` documents or records with kUncheckable. `noun` is plural.
std::string FormatUncheckableNote(std::string_view source_name, int64_t count,
                                  std::string_view noun, bool are_left_out = true);

// Returns a note on how many documents of the files at `path` are in `trained_documents`, or "" if
// none is. The count is an estimate if the set is full. Uses source.fields and source.cache.
std::string DescribeTrainedDocuments(const std::filesystem::path& path, const CorpusSource& source,
                                     const DocumentSet& trained_documents);

}  // namespace baton
