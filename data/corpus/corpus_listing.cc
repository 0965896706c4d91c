#include "data/corpus/corpus_listing.h"

#include <algorithm>
#include <format>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/document_shards.h"
#include "data/corpus/file_selection.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Latin-1 text has a few percent of invalid bytes and is accepted. cp1251 or GBK text has mostly
// invalid bytes and is rejected.
constexpr double kMaxInvalidByteFraction = 0.1;
constexpr double kToleratedInvalidBytes = 8;

}  // namespace

CorpusListing::CorpusListing(CorpusSource source, Split split, const Tokenizer* tokenizer)
    : source_(std::move(source)), split_(split) {
  try {
    FileSelection selection = SelectFiles(source_, split);
    is_shared_ = selection.is_shared;
    notes_ = std::move(selection.notes);
    scanned_files_ = ScanCorpusFiles(source_, selection.files);
    shards_ = std::make_shared<FileShards>(EncodeDocuments(source_, scanned_files_, tokenizer));
    while (files_.size() < scanned_files_.size())
      files_.push_back(DescribeFile(std::ssize(files_)));
    CheckFiles();
    if (is_shared_) SelectSplitOfSharedFile();
  } catch (const UserError& error) {
    throw UserError("{}: {}", source_.config_key(), error.what());
  }
  Digest digest;
  digest.Update(shards_->key());
  for (const auto& [file, scanned] : std::views::zip(files_, scanned_files_))
    digest.Update(
        std::format("{} {} {}\n", scanned.digest, file.document_begin, file.document_end));
  key_ = digest.FinalizeHex();
}

CorpusFile CorpusListing::DescribeFile(int64_t file_index) const {
  const InputFile& scanned = scanned_files_[file_index];
  CorpusFile file{.path = scanned.path,
                  .document_count = 1,
                  .has_records = HasRecords(scanned.path, source_.version)};
  if (file_index > 0)
    file.first_document = files_.back().first_document + files_.back().document_count;
  if (file.has_records) {
    file.document_count =
        shards_->GetFirstItemOfFile(file_index + 1) - shards_->GetFirstItemOfFile(file_index);
    file.total_bytes = shards_->SummarizeFile(file_index).count;
  } else {
    file.total_bytes = scanned.text_bytes;
  }
  if (source_.version == 1) file.total_bytes = static_cast<int64_t>(fs::file_size(file.path));
  file.size_bytes = file.total_bytes;
  file.document_end = file.document_count;
  return file;
}

void CorpusListing::CheckFiles() {
  Paths non_utf8_files;
  SkippedRecords skipped;
  for (const auto& [file_index, file] : std::views::enumerate(files_)) {
    skipped.Merge(shards_->SummarizeFile(file_index).skipped);
    const int64_t invalid_bytes = scanned_files_[file_index].invalid_bytes;
    if (invalid_bytes > 0) non_utf8_files.push_back(file.path);
    if (source_.version > 1 && invalid_bytes > std::max(kMaxInvalidByteFraction * file.total_bytes,
                                                        kToleratedInvalidBytes)) {
      throw UserError("{}: {:.0f}% of its bytes are not UTF-8; convert it, as with iconv",
                      file.path.string(), 100.0 * invalid_bytes / file.total_bytes);
    }
  }
  if (source_.version > 1 && skipped.skipped_count > 0) notes_.push_back(skipped.Summarize());
  // Project Gutenberg has some books in Latin-1, so a few invalid bytes give only a warning.
  if (non_utf8_files.empty()) return;
  notes_.push_back(std::format(
      "{}{} not UTF-8, so some characters are read as U+FFFD; save books as UTF-8",
      non_utf8_files[0].string(),
      non_utf8_files.size() == 1 ? " is"
                                 : std::format(" and {} more are", non_utf8_files.size() - 1)));
}

void CorpusListing::SelectSplitOfSharedFile() {
  CorpusFile& file = files_[0];
  int64_t offset = FindTestOffset(file.total_bytes);
  if (source_.version > 1 && file.document_count > 1) {
    const int64_t first_test_document = FindFirstTestDocument(file.document_count);
    offset = std::stoll(source_.cache.Memoize("test offset 1 " + shards_->key(), [&] {
      int64_t bytes = file.total_bytes;
      shards_->ForEachItem<DocumentInfo>(
          first_test_document, file.document_count,
          [&](const auto& item) { bytes -= item.metadata.size_bytes; });
      return std::to_string(bytes);
    }));
    (split_ == Split::kTest ? file.document_begin : file.document_end) = first_test_document;
  }
  file.begin = split_ == Split::kTest ? offset : 0;
  file.size_bytes = split_ == Split::kTest ? file.total_bytes - offset : offset;
}

void CorpusListing::ForEachDocument(const std::function<void(const ListedDocument&)>& visit) const {
  for (const auto& [file_index, file] : std::views::enumerate(files_)) {
    const int64_t first_item = shards_->GetFirstItemOfFile(file_index);
    const int64_t end_item = shards_->GetFirstItemOfFile(file_index + 1);
    if (file.has_records) {
      shards_->ForEachItem<DocumentInfo>(
          first_item + file.document_begin, first_item + file.document_end, [&](const auto& item) {
            visit({item.metadata.hash, file.first_document + item.index - first_item, item.tokens});
          });
    } else if (file.size_bytes > 0 || source_.version == 1) {
      ListedDocument document{ParseDocumentHash(scanned_files_[file_index].digest),
                              file.first_document};
      if (first_item < end_item) {
        document.tokens = {shards_->GetTokenRange(first_item).begin,
                           shards_->GetTokenRange(end_item - 1).end};
      }
      visit(document);
    }
  }
}

std::vector<std::string> CorpusListing::FormatNotes(int64_t token_count) const {
  int64_t text_bytes = 0;
  for (const CorpusFile& file : files_) text_bytes += file.size_bytes;
  std::vector<std::string> notes = {std::format(
      "{}: {} {} tokens from {} ({}, {} bytes)", source_.config_key(), token_count,
      GetSplitName(split_), source_.path, FormatCount(std::ssize(files_), "file"), text_bytes)};
  for (const std::string& note : notes_)
    notes.push_back(std::format("{}: {}", source_.config_key(), note));
  return notes;
}

}  // namespace baton
