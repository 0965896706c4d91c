// Encodes whole documents into shards, in one pass that both hashes and tokenizes them.
#pragma once

#include <vector>

#include "data/corpus/corpus_source.h"
#include "data/corpus/documents.h"
#include "data/corpus/split_files.h"
#include "data/shards/file_shards.h"

namespace baton {

// Returns DocumentInfo::hash, given the hexadecimal SHA-256 of the text.
uint64_t ParseDocumentHash(std::string_view digest);

// Returns true if `file` is read as records, and false if it is one document.
bool HasRecords(const std::filesystem::path& file, int64_t version);

// The digest of a file without records starts with the hash of its document.
std::vector<InputFile> ScanCorpusFiles(const CorpusSource& source, const Paths& files);

// A record is one item with a DocumentInfo, and PartSummary::count is the size of the part's text.
// Each part of a text file is one item. Without a `tokenizer`, records have no tokens and text
// files have no shards.
FileShards EncodeDocuments(const CorpusSource& source, std::vector<InputFile> files,
                           const Tokenizer* tokenizer);

}  // namespace baton
