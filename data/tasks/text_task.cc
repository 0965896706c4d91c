// The task `text`: language modeling on a weighted mix of corpora.
#include <optional>

#include "base/error.h"
#include "data/corpus/branch_validation.h"
#include "data/tasks/mixed_task.h"
#include "data/tasks/text_tasks.h"

namespace baton {
namespace {

std::set<std::string> RejectTextClasses(const std::string& /*name*/, const DataOptions& /*options*/,
                                        const DataCache& /*cache*/) {
  throw UserError("the task text needs a decoder: an encoder predicts no next token");
}

// A test split excludes the training documents of all corpora. The held-out tail of a joined corpus
// can hold any of its documents, so its training split excludes those of the earlier corpora.
CorpusSource MakeTextSource(int64_t path_index, const TaskContext& context) {
  CorpusSource source = context.ResolveSource(CorpusSource::ForText(context.options, path_index));
  for (const auto& [index, other] : std::views::enumerate(GetTextPaths(context.options))) {
    if (index < path_index || (index > path_index && context.split() == Split::kTest))
      source.excluded_corpora.push_back(other.path);
  }
  return source;
}

// Returns true if this run's checkpoints will list exactly the held-out documents that the start
// checkpoint lists. Noise can add some, and a full DocumentSet drops them, as they have the highest
// hashes.
bool KeepsListedHeldOutDocuments(const std::vector<std::optional<DocumentCorpus>>& corpora,
                                 const TaskContext& context) {
  const DataOptions& options = context.options;
  if (HasTask(options.tasks, "records") || (ReadsNoise(options) && options.noise != kBuiltin))
    return false;
  DocumentSet documents = *context.trained_documents;
  for (const std::optional<DocumentCorpus>& corpus : corpora) {
    if (corpus) documents.Insert(CollectCheckpointEntries(*corpus).hashes());
  }
  return documents.hashes().size() < DocumentSet::kMaxSize;
}

std::unique_ptr<Task> CreateTextTask(const std::string& name, TaskContext& context) {
  const DataOptions& options = context.options;
  if (!context.special_tokens.classes.empty()) RejectTextClasses(name, options, context.cache);
  const PathMix paths = GetTextPaths(options);
  // Empty for a joined corpus. The built-in prose is a single text.
  std::vector<std::optional<DocumentCorpus>> corpora(paths.size());
  for (const auto& [index, corpus] : std::views::enumerate(corpora)) {
    if (options.joins_documents || options.version == 1 || paths[index].path == kBuiltin) continue;
    corpus.emplace(MakeTextSource(index, context), context.split(), context.tokenizer,
                   context.special_tokens, options.held_out_fraction);
  }
  const bool checks_checkpoint = context.split() == Split::kTrain &&
                                 context.trained_documents != nullptr &&
                                 !context.trained_documents->hashes().empty();
  const bool can_exclude = checks_checkpoint && KeepsListedHeldOutDocuments(corpora, context);
  return CreateMixedTask(paths, context, [&](int64_t index) {
    const std::optional<DocumentCorpus>& corpus = corpora[index];
    if (!corpus) return CreateJoinedTextTask(MakeTextSource(index, context), context);
    if (context.split() == Split::kTest)
      return CreateDocumentTextTask(*corpus, TrainedFilter::ForListing(corpus->listing()), context);
    TrainedFilter filter(corpus->listing());
    for (const std::optional<DocumentCorpus>& other : corpora) {
      if (other && &other != &corpus) other->AddTrainingDocuments(filter);
    }
    if (checks_checkpoint) {
      context.notes.append_range(
          ExcludeCheckpointDocuments(*corpus, *context.trained_documents, can_exclude, filter));
    }
    return CreateDocumentTextTask(*corpus, std::move(filter), context);
  });
}

}  // namespace

// TrainTokenizer samples the corpora itself, as it does the noise, so no text is added here.
TaskFamily GetTextTaskFamily() {
  return {CreateTextTask,
          [](const std::string&, const DataOptions&, const DataCache&, BpeTrainer&) {},
          RejectTextClasses};
}

}  // namespace baton
