#include "data/corpus/trained_filter.h"

#include <format>

#include "base/error.h"
#include "data/corpus/file_selection.h"
#include "data/shards/external_sorter.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// A corpus that is used only for evaluation needs no training split.
bool HasTrainingFiles(const CorpusSource& source) try {
  return source.path != kBuiltin && !SelectFiles(source, Split::kTrain).files.empty();
} catch (const UserError&) {
  return false;
}

}  // namespace

TrainedFilter TrainedFilter::ForListing(const CorpusListing& listing) {
  TrainedFilter filter(listing);
  CorpusSource source = listing.source();
  std::vector<std::string> paths = source.excluded_corpora;
  if (listing.split() == Split::kTest) {
    paths.push_back(source.path);
    filter.AddCheckpoint(source.trained_documents != nullptr ? *source.trained_documents
                                                             : DocumentSet());
  }
  for (const std::string& path : paths) {
    source.path = path;
    if (HasTrainingFiles(source)) filter.Add(SortedDocuments(CorpusListing(source, Split::kTrain)));
  }
  return filter;
}

void TrainedFilter::Add(const SortedDocuments& training, uint64_t max_hash) {
  key_ += std::format("\n{} {} {}", training.key, max_hash, is_shared_);
  if (training.is_partial_document)
    return partial_documents_.Insert(training.CollectHashes().hashes());
  splits_.push_back({ArrayCursor(training.documents), max_hash});
}

void TrainedFilter::AddCheckpoint(const DocumentSet& trained_documents) {
  checkpoint_documents_ = trained_documents;
  key_ += Digest().Update(ViewBytes<uint64_t>(trained_documents.hashes())).FinalizeHex();
}

// The rest of a document may be tested if only its prefix was trained on.
bool TrainedFilter::IsListed(const DocumentSet& documents, uint64_t hash) const {
  return is_shared_ ? documents.Contains(hash) : WasTrainedOn(documents, hash);
}

TrainedStatus TrainedFilter::Classify(uint64_t hash) {
  const bool is_in_split = std::ranges::any_of(splits_, [&](TrainingSplit& split) {
    auto& [cursor, max_hash] = split;
    while (!cursor.is_finished() && cursor.value().hash < hash) cursor.Advance();
    return hash <= max_hash && !cursor.is_finished() && cursor.value().hash == hash;
  });
  if (is_in_split || IsListed(partial_documents_, hash)) return TrainedStatus::kTrained;
  if (IsListed(checkpoint_documents_, hash)) {
    has_checkpoint_overlap_ = true;
    return TrainedStatus::kTrained;
  }
  return has_checkpoint_overlap_ && hash > GetMaxCheckableHash(checkpoint_documents_)
             ? TrainedStatus::kUncheckable
             : TrainedStatus::kUnseen;
}

ExcludedDocuments::ExcludedDocuments(const CorpusListing& listing) {
  TrainedFilter filter = TrainedFilter::ForListing(listing);
  if (filter.empty()) return;
  const CorpusSource& source = listing.source();
  const SortedDocuments sorted(listing);
  key = Digest().Update("excluded 2 " + sorted.key).Update(filter.key()).FinalizeHex();
  indices = {source.cache, key, [&](const auto& append) {
               ExternalSorter<int64_t> sorter(source.cache);
               int64_t count = 0;  // Of the uncheckable documents.
               for (ArrayCursor cursor(sorted.documents); !cursor.is_finished(); cursor.Advance()) {
                 const TrainedStatus status = filter.Classify(cursor.value().hash);
                 if (status != TrainedStatus::kUnseen) sorter.Add(cursor.value().index);
                 if (status == TrainedStatus::kUncheckable) ++count;
               }
               Digest digest;
               while (const auto index = sorter.ReadNext()) {
                 append(*index);
                 digest.Update(ViewValueBytes(*index));
               }
               return std::string(ViewValueBytes(count)) + digest.FinalizeHex();
             }};
  std::string_view summary = indices.summary();
  const auto uncheckable_count = ConsumeValue<int64_t>(summary);
  // Checkpoints that exclude the same documents share the entries that are derived from these.
  key = summary;
  if (indices.size() == 0) return;
  Paths affected_files;
  for (const CorpusFile& file : listing.files()) {
    if (CountInRange(file.first_document, file.first_document + file.document_count) > 0)
      affected_files.push_back(file.path);
  }
  const fs::path root =
      fs::is_directory(source.path) ? fs::path(source.path) : fs::path(source.path).parent_path();
  const bool is_test = listing.split() == Split::kTest;
  const char* reason = is_test ? "also training data" : "also in an earlier corpus";
  if (indices.size() == sorted.documents.size()) {
    throw UserError("{}: every {} document ({}) is {}{}; {}", source.config_key(),
                    GetSplitName(listing.split()), FormatPaths(affected_files, root), reason,
                    uncheckable_count > 0 ? ", or may be" : "",
                    is_test ? "add separate test text" : "remove one of the two");
  }
  notes.push_back(std::format("{}: {} of {} {} documents are {}, and are left out: {}",
                              source.config_key(), indices.size() - uncheckable_count,
                              sorted.documents.size(), GetSplitName(listing.split()), reason,
                              FormatPaths(affected_files, root)));
  if (uncheckable_count > 0)
    notes.push_back(
        FormatUncheckableNote(source.config_key(), uncheckable_count, "test documents"));
}

int64_t ExcludedDocuments::CountInRange(int64_t begin, int64_t end) const {
  return indices.FindPartitionPoint([&](int64_t index) { return index < end; }) -
         indices.FindPartitionPoint([&](int64_t index) { return index < begin; });
}

}  // namespace baton
