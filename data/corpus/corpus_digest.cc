#include "data/corpus/corpus_digest.h"

#include <algorithm>
#include <atomic>
#include <format>
#include <utility>

#include "data/shards/parallel_jobs.h"

namespace baton {
namespace {

constexpr int64_t kMaxGroupCount = 128;
constexpr int64_t kMinGroupBytes = 2 << 20;

// Returns the index of the first file of each group, followed by the number of files.
std::vector<int64_t> GroupFiles(const std::vector<CorpusFile>& files, int64_t total_bytes) {
  const int64_t target_bytes = std::max(kMinGroupBytes, total_bytes / kMaxGroupCount);
  std::vector<int64_t> starts;
  for (int64_t index = 0, group_bytes = target_bytes; index < std::ssize(files); ++index) {
    if (group_bytes >= target_bytes) {
      starts.push_back(index);
      group_bytes = 0;
    }
    group_bytes += files[index].size_bytes;
  }
  starts.push_back(std::ssize(files));
  return starts;
}

}  // namespace

CorpusDigest ComputeCorpusDigest(const CorpusListing& listing, const ExcludedDocuments& excluded,
                                 const FileShards& sentences, const Tokenizer& tokenizer) {
  const CorpusSource& source = listing.source();
  int64_t total_bytes = 0;
  for (const CorpusFile& file : listing.files()) total_bytes += file.size_bytes;
  const std::vector<int64_t> starts = GroupFiles(listing.files(), total_bytes);
  std::atomic<int64_t> done_bytes = 0;
  // Returns '1' or '0' for skips_first_separator, followed by the digest.
  const auto hash_group = [&](int64_t group) {
    Digest digest;
    bool is_next_first = group == 0, skips_separator = false;
    for (int64_t index = starts[group]; index < starts[group + 1]; ++index) {
      const bool has_empty_sentences = sentences.SummarizeFile(index).count > 0;
      const auto hash_sentence = [&](std::string_view sentence, bool starts_document) {
        const int64_t previous_bytes = done_bytes.fetch_add(std::ssize(sentence));
        if (previous_bytes >> 18 != (previous_bytes + std::ssize(sentence)) >> 18)
          source.cache.ReportProgress("hashing sentences", 1.0 * previous_bytes / total_bytes);
        const bool is_first = std::exchange(is_next_first, false);
        if (has_empty_sentences && EncodeSentence(tokenizer, sentence, starts_document).empty())
          return;
        if (is_first) skips_separator = starts_document;
        if (!is_first && starts_document && !source.separator.empty()) digest.Update("\x1E");
        digest.Update(sentence);
      };
      if (!sentences.files()[index].parts.empty())
        ReadSentences(listing.files()[index], source, excluded, hash_sentence);
    }
    return (skips_separator ? '1' : '0') + digest.FinalizeHex();
  };
  const std::string settings = FormatSentenceSettings(source, tokenizer);
  std::vector<std::string> results(starts.size() - 1);
  RunParallelJobs(source.cache, std::ssize(results), [&](int64_t group, JobTurn&) {
    std::string key = std::format("corpus digest 1 {} {}", settings, group == 0);
    for (int64_t index = starts[group]; index < starts[group + 1]; ++index)
      key += '\n' + sentences.files()[index].digest;
    results[group] = source.cache.Memoize(key, [&] { return hash_group(group); });
    return true;
  });
  Digest digest;
  for (const std::string_view result : results) digest.Update(result.substr(1));
  return {digest.FinalizeHex(), results[0].starts_with('1')};
}

}  // namespace baton
