#include "data/corpus/trained_overlap.h"

#include <cmath>
#include <format>
#include <limits>

#include "base/digest.h"
#include "base/file_memo.h"
#include "data/corpus/document_shards.h"
#include "data/corpus/file_selection.h"

namespace baton {
namespace {

struct OverlapCounts {
  int64_t document_count = 0;
  int64_t checked_count = 0;
  int64_t trained_count = 0;
};

OverlapCounts CountOverlap(const std::filesystem::path& file, const FieldNames& fields,
                           const DocumentSet& trained_documents) {
  OverlapCounts counts;
  const auto count_document = [&](const BlockReader& read) {
    Digest digest;
    for (std::string block = read(); !block.empty(); block = read()) digest.Update(block);
    const uint64_t hash = ParseDocumentHash(digest.FinalizeHex());
    const bool is_trained = WasTrainedOn(trained_documents, hash);
    ++counts.document_count;
    if (is_trained) ++counts.trained_count;
    if (is_trained || hash <= GetMaxCheckableHash(trained_documents)) ++counts.checked_count;
    return true;
  };
  ForEachDocument(file, count_document, fields);
  return counts;
}

}  // namespace

uint64_t GetMaxCheckableHash(const DocumentSet& trained_documents) {
  const std::vector<uint64_t>& hashes = trained_documents.hashes();
  return hashes.size() < DocumentSet::kMaxSize ? std::numeric_limits<uint64_t>::max()
                                               : hashes.back();
}

std::string FormatUncheckableNote(std::string_view source_name, int64_t count,
                                  std::string_view noun, bool are_left_out) {
  return std::format(
      "{}: {} more {} may be training data, and are {}: the checkpoint lists only {} of the "
      "documents and records that it was trained on",
      source_name, count, noun, are_left_out ? "left out" : "kept", DocumentSet::kMaxSize);
}

std::string DescribeTrainedDocuments(const std::filesystem::path& path, const CorpusSource& source,
                                     const DocumentSet& trained_documents) {
  const std::string key =
      std::format("overlap 1 {:?} {} ", source.fields.text,
                  Digest().Update(ViewBytes<uint64_t>(trained_documents.hashes())).FinalizeHex());
  OverlapCounts total;
  for (const std::filesystem::path& file : SelectAllFiles(path).files) {
    // The file name selects the format.
    const auto counts = ParseValue<OverlapCounts>(
        MemoizeByFile(file, key + file.filename().string(), source.cache.memo_directory(), [&] {
          return std::string(ViewValueBytes(CountOverlap(file, source.fields, trained_documents)));
        }));
    total.document_count += counts.document_count;
    total.checked_count += counts.checked_count;
    total.trained_count += counts.trained_count;
  }
  if (total.trained_count == 0) return "";
  return std::format(
      "training data in {}{} of its {} documents",
      total.checked_count < total.document_count ? "about " : "",
      std::llround(1.0 * total.trained_count / total.checked_count * total.document_count),
      total.document_count);
}

}  // namespace baton
