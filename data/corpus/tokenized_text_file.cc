#include "data/corpus/tokenized_text_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/documents.h"
#include "data/corpus/file_selection.h"
#include "data/formats/random_access_file.h"
#include "data/formats/text_reader.h"
#include "data/formats/unicode.h"

namespace baton {
namespace {

// Tokens in an unlinked temporary file.
class SpooledTokens : public TokenSource {
 public:
  void Append(std::span<const int32_t> ids) {
    file_.Append(std::as_bytes(ids));
    size_ += std::ssize(ids);
  }
  int64_t size() const override { return size_; }
  void Read(int64_t begin, std::span<int32_t> out) const override {
    file_.Read(begin * int64_t{sizeof(int32_t)}, std::as_writable_bytes(out));
  }

 private:
  RandomAccessFile file_ = RandomAccessFile::CreateTemporary();
  int64_t size_ = 0;
};

}  // namespace

Sample TokenizedDocuments::MakeSample(TokenRange range) const {
  Sample sample(tokens);
  sample.AppendSourceRange(range.begin, range.end - range.begin);
  sample.set_label_count(sample.size() - 1);
  return sample;
}

TokenizedDocuments TokenizeDocuments(const std::filesystem::path& path, const Tokenizer& tokenizer,
                                     const TextFileOptions& options) {
  const auto tokens = std::make_shared<SpooledTokens>();
  TokenizedDocuments documents{.tokens = tokens};
  if (options.bos) tokens->Append({&*options.bos, 1});
  const int64_t initial_size = tokens->size();
  std::filesystem::path file = path;
  int64_t line_number = 1;
  const auto append_document = [&](const BlockReader& read) {
    if (tokens->size() > initial_size) tokens->Append(*options.document_separator);
    const int64_t begin = tokens->size() - initial_size;
    const auto read_checked = [&] {
      std::string block = tokens->size() < options.max_tokens ? read() : "";
      const std::string_view valid =
          std::string_view(block).substr(0, GetValidUtf8PrefixLength(block));
      line_number += std::ranges::count(valid, '\n');
      if (valid.size() < block.size())
        throw UserError("{}:{}: {}", file.string(), line_number, kNotUtf8Message);
      return block;
    };
    const auto append_ids = [&](std::span<const int32_t> ids) { tokens->Append(ids); };
    if (options.chat_format) {
      options.chat_format->EncodePromptStart(read_checked, tokenizer, append_ids);
    } else {
      tokenizer.EncodeStream(read_checked, append_ids);
    }
    const int64_t end = std::min(tokens->size(), options.max_tokens);
    if (end > begin + initial_size) documents.ranges.push_back({begin, end});
    return tokens->size() < options.max_tokens;
  };
  if (options.document_separator) {
    FileSelection selection = SelectAllFiles(path);
    SkippedRecords skipped;
    for (const std::filesystem::path& next_file : selection.files) {
      if (tokens->size() >= options.max_tokens) break;
      file = next_file;
      line_number = 1;
      skipped.Merge(ForEachDocument(file, append_document, options.fields));
    }
    if (skipped.skipped_count > 0) selection.notes.push_back(skipped.Summarize());
    documents.note = JoinStrings(selection.notes, "\n");
  } else {
    TextReader reader(path);
    append_document([&] { return reader.ReadBlock(); });
  }
  return documents;
}

TokenizedTextFile TokenizeTextFile(const std::filesystem::path& path, const Tokenizer& tokenizer,
                                   const TextFileOptions& options) {
  const TokenizedDocuments documents = TokenizeDocuments(path, tokenizer, options);
  if (documents.ranges.empty()) return {.note = documents.note};
  return {documents.MakeSample({0, std::min(documents.tokens->size(), options.max_tokens)}),
          documents.note};
}

}  // namespace baton
