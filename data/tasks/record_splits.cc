#include "data/tasks/record_splits.h"

#include <format>

#include "base/error.h"
#include "data/tasks/record_files.h"

namespace baton {
namespace {

// Returns std::nullopt if there is no usable training split. An error in writing the cache is not
// ignored, since training prompts would then be tested.
std::optional<RecordSet> TryOpenTrainingSplit(const std::string& path, const RecordEncoder& encoder,
                                              const DataCache& cache) try {
  std::vector<std::string> unused_notes;
  return OpenRecordSplit(path, Split::kTrain, encoder, cache, unused_notes);
} catch (const UserError& error) {
  if (std::string_view(error.what()).contains(kCacheHint)) throw;
  return std::nullopt;
}

// Adds notes on the records that `evaluation` omits. Throws a UserError if it has none left.
void ReportOmittedRecords(const RecordIndex& evaluation, const std::string& source_name,
                          TaskContext& context) {
  const bool is_test = context.mode == DatasetMode::kTest;
  const char* split_name = is_test ? "test" : "held-out";
  const int64_t trained_count = evaluation.trained_count();
  const int64_t uncheckable_count = evaluation.uncheckable_count();
  const int64_t total_count = evaluation.size() + trained_count + (is_test ? uncheckable_count : 0);
  if (evaluation.size() == 0 && trained_count == 0)
    throw UserError("{}: no {} chat is usable; add more records", source_name, split_name);
  if (evaluation.size() == 0) {
    throw UserError("{}: all {} {} records are also training data{}; add separate records",
                    source_name, total_count, split_name,
                    uncheckable_count > 0 ? ", or may be" : "");
  }
  if (evaluation.repeated_count() > 0) {
    context.notes.push_back(std::format("{}: {} repeated records count once", source_name,
                                        evaluation.repeated_count()));
  }
  if (trained_count > 0) {
    context.notes.push_back(
        std::format("{}: {} of {} {} records are also training data, and are left out", source_name,
                    trained_count, total_count, split_name));
  }
  if (uncheckable_count > 0) {
    context.notes.push_back(FormatUncheckableNote(source_name, uncheckable_count,
                                                  std::format("{} records", split_name), is_test));
  }
}

}  // namespace

RecordSplits::RecordSplits(TaskContext& context) {
  const RecordEncoder encoder(context);
  for (const auto& [path, weight] : GetRecordsPaths(context.options)) {
    std::vector<std::string> notes;
    const RecordSet split = OpenRecordSplit(path, context.split(), encoder, context.cache, notes);
    context.has_chats = context.has_chats || split.has_chats();
    if (context.mode == DatasetMode::kTest) {
      data_sets_.push_back({split, split, std::move(notes)});
      if (auto training = TryOpenTrainingSplit(path, encoder, context.cache))
        training_sets_.push_back(std::move(*training));
    } else {
      RecordSet& training = training_sets_.emplace_back(split);
      data_sets_.push_back(
          {split, training.ExtractHoldOut(context.options.held_out_fraction), std::move(notes)});
    }
  }
  trained_prompts_.emplace(training_sets_, context.trained_documents,
                           /*omits_uncheckable=*/context.mode == DatasetMode::kTest);
  if (context.mode == DatasetMode::kTraining)
    context.documents.Insert(trained_prompts_->documents().hashes());
}

RecordSelection RecordSplits::SelectRecords(int64_t path_index, TaskContext& context) const {
  const DataSet& data_set = data_sets_[path_index];
  context.notes.append_range(data_set.notes);
  context.digest.UpdateLazily(data_set.split.key(), [split = data_set.split](Digest& digest) {
    split.ForEachItem([&](const RecordItem& item) {
      digest.Update(std::format("{:x} ", item.metadata.hashes.record));
    });
  });
  const bool is_training = context.mode == DatasetMode::kTraining;
  const bool is_mix = data_sets_.size() > 1;
  // Runs of data version 1, which have one data set, validate on all held-out records.
  const bool omits_records = !is_training || context.options.version > 1 || is_mix;
  RecordSelection selection{
      .shards = data_set.split.shards(),
      .training = is_training ? RecordIndex(training_sets_[path_index]) : RecordIndex(),
      .evaluation = RecordIndex(data_set.evaluation, omits_records ? &*trained_prompts_ : nullptr)};
  const std::string source_name =
      is_mix ? "data.records: " + context.options.records_paths[path_index].path : "data.records";
  if (is_training && selection.training.size() == 0)
    throw UserError("{}: no training chat is usable; add more records", source_name);
  ReportOmittedRecords(selection.evaluation, source_name, context);
  return selection;
}

}  // namespace baton
