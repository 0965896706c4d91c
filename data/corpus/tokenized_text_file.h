// Tokenizes a file of any size into one Sample, whose ids are stored in a temporary file.
#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/chat_format.h"
#include "data/options.h"
#include "data/sample.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {

struct TextFileOptions {
  std::optional<int32_t> bos;  // Prepended, if set.
  // If set, the path may also be a directory or a glob pattern (see SelectAllFiles), each file is
  // read with ForEachDocument, and these tokens separate the documents.
  std::optional<std::vector<int32_t>> document_separator;
  int64_t max_tokens = std::numeric_limits<int64_t>::max();
  FieldNames fields;
  // If set, the text starts a user's message (ChatFormat::EncodePromptStart). Leave `bos` unset.
  std::shared_ptr<const ChatFormat> chat_format;
};

struct TokenizedTextFile {
  Sample sample;     // All tokens but the first are labels. Empty if the file has no text.
  std::string note;  // Lines about unused files and skipped records, or empty.
};

struct TokenizedDocuments {
  // Returns the tokens of `range` as a sample in which all but the first are labels.
  Sample MakeSample(TokenRange range) const;

  std::shared_ptr<const TokenSource> tokens;  // With the separators.
  // Each document's tokens, preceded by BOS if there is one, within the first max_tokens tokens.
  std::vector<TokenRange> ranges;
  std::string note;  // Lines about unused files and skipped records, or empty.
};

// Like TokenizeTextFile, but keeps the documents apart. If options.bos is set, it must be the last
// token of options.document_separator.
TokenizedDocuments TokenizeDocuments(const std::filesystem::path& path, const Tokenizer& tokenizer,
                                     const TextFileOptions& options);

// Removes the BOM and converts line endings to LF. Throws a UserError for invalid UTF-8.
TokenizedTextFile TokenizeTextFile(const std::filesystem::path& path, const Tokenizer& tokenizer,
                                   const TextFileOptions& options = {});

}  // namespace baton
