#include "data/tasks/record_queries.h"

#include "base/error.h"
#include "base/strings.h"
#include "data/chat/chat_format.h"
#include "data/stratified_index.h"
#include "data/tasks/record_files.h"
#include "data/tokenizer/bpe_trainer.h"

namespace baton {
namespace {

constexpr int64_t kTokenizerSampleBytes = 2 << 20;  // Of each data set.
constexpr size_t kMaxClassCount = 10000;

// Returns the text of each data set's training split.
std::vector<RecordSet> OpenTrainingText(const DataOptions& options, const DataCache& cache,
                                        std::string chat_refusal) {
  const RecordEncoder encoder(options, std::move(chat_refusal));
  std::vector<RecordSet> sets;
  std::vector<std::string> unused_notes;
  for (const WeightedPath& path : GetRecordsPaths(options))
    sets.push_back(OpenRecordSplit(path.path, Split::kTrain, encoder, cache, unused_notes));
  return sets;
}

// Returns the ascending indices of the items for which `predicate` is true. `name` identifies it.
CachedArray<int64_t> SelectItems(const RecordSet& records, const std::string& name,
                                 const std::function<bool(int64_t)>& predicate) {
  return {records.cache(), records.key() + " " + name, [&](const auto& append) {
            records.ForEachItem([&](const RecordItem& item) {
              if (predicate(item.index)) append(item.index);
            });
            return std::string();
          }};
}

}  // namespace

void AddRecordsTokenizerText(const std::string& /*name*/, const DataOptions& options,
                             const DataCache& cache, BpeTrainer& trainer) {
  // A new tokenizer has no chat template of its own.
  const std::string chat_refusal = options.chat_template == "auto"
                                       ? ChatFormat::Recognize({}, BpeTrainer().Train(258)).error()
                                       : "";
  for (const RecordSet& records : OpenTrainingText(options, cache, chat_refusal)) {
    const CachedArray<int64_t> items = SelectItems(records, "all", [](int64_t) { return true; });
    int64_t remaining_bytes = kTokenizerSampleBytes;
    for (int64_t i = 0; i < items.size() && remaining_bytes > 0; ++i) {
      const RecordContent text =
          ReadRecordText(*records.shards(), items[GetStratifiedIndex(items.size(), i)]);
      std::string_view completion = text.completion;
      if (completion.ends_with(kEosToken)) completion.remove_suffix(kEosToken.size());
      trainer.AddText(text.prompt);
      trainer.AddText(completion);
      remaining_bytes -= std::ssize(text.prompt) + std::ssize(completion);
    }
  }
}

std::set<std::string> CollectRecordsClasses(const std::string& /*name*/, const DataOptions& options,
                                            const DataCache& cache) {
  std::set<std::string> labels;
  for (const RecordSet& records : OpenTrainingText(options, cache, SpecialTokens().chat_refusal)) {
    const auto read_label = [&](int64_t item_index) {
      return ReadRecordText(*records.shards(), item_index).completion;
    };
    std::set<uint64_t> label_hashes;
    const CachedArray<int64_t> items = SelectItems(records, "classes", [&](int64_t item_index) {
      return label_hashes.size() <= kMaxClassCount &&
             label_hashes.insert(HashText(read_label(item_index))).second;
    });
    for (int64_t i = 0; i < items.size(); ++i) labels.insert(read_label(items[i]));
    if (labels.size() > kMaxClassCount) {
      throw UserError("data.records has more than {} different labels; use a decoder",
                      kMaxClassCount);
    }
  }
  return labels;
}

}  // namespace baton
