#include "data/corpus/sorted_documents.h"

#include <algorithm>
#include <format>

#include "data/shards/external_sorter.h"

namespace baton {
namespace {

// Returns the DocumentTotals, followed by the digest.
std::string SortDocuments(const CorpusListing& listing,
                          const CachedArray<ListedDocument>::Appender& append) {
  ExternalSorter<ListedDocument> sorter(listing.source().cache);
  Digest digest;
  DocumentTotals totals;
  listing.ForEachDocument([&](const ListedDocument& document) {
    sorter.Add(document);
    digest.Update(ViewValueBytes(document.hash));
    totals.token_count += document.token_count();
    totals.max_token_count = std::max(totals.max_token_count, document.token_count());
  });
  for (std::optional<uint64_t> previous_hash; const auto document = sorter.ReadNext();) {
    if (std::exchange(previous_hash, document->hash) != document->hash) ++totals.distinct_count;
    append(*document);
  }
  return std::string(ViewValueBytes(totals)) + digest.FinalizeHex();
}

}  // namespace

SortedDocuments::SortedDocuments(const CorpusListing& listing)
    : key(std::format("sorted documents 1 {} {} {}", listing.key(), listing.is_partial_document(),
                      listing.is_partial_document() ? GetSplitName(listing.split()) : "")),
      is_partial_document(listing.is_partial_document()),
      documents(listing.source().cache, key,
                [&](const auto& append) { return SortDocuments(listing, append); }) {
  std::string_view summary = documents.summary();
  totals = ConsumeValue<DocumentTotals>(summary);
  digest = summary;
}

DocumentSet SortedDocuments::CollectHashes() const {
  std::vector<uint64_t> hashes;
  for (ArrayCursor cursor(documents);
       !cursor.is_finished() && hashes.size() < DocumentSet::kMaxSize; cursor.Advance()) {
    const uint64_t hash = cursor.value().hash;
    if (hashes.empty() || hashes.back() != hash)
      hashes.push_back(is_partial_document ? GetPrefixHash(hash) : hash);
  }
  DocumentSet set;
  set.Insert(hashes);
  return set;
}

}  // namespace baton
