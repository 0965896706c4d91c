// EvaluateTasks() of eval_job.h.
#include <format>
#include <ranges>
#include <set>

#include "base/error.h"
#include "data/length.h"
#include "data/shards/file_shards.h"
#include "data/tasks/record_details.h"
#include "trainer/eval/eval_job.h"
#include "trainer/eval/sample_details.h"
#include "trainer/eval/score_groups.h"
#include "trainer/setup/data_setup.h"
#include "trainer/store/resume.h"
#include "trainer/store/trained_model.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// The samples of one task at one length.
struct TaskEntry {
  std::string task;
  SampleLength length;
  Coverage coverage;
  int64_t sample_count = 0;
  std::vector<RecordDetails> records;  // By sample index. Only on rank 0, and only if needed.
};

Question MakeEntryQuestion(const EvalContext& context, const TestData& data, const TaskEntry& entry,
                           int64_t sample_index) {
  const int64_t segment_length = context.model_setup.config.segment_length();
  Question question = data.MakeQuestion(entry.task, entry.length, segment_length, sample_index);
  if (question.content_hash == 0) {
    // The two units give different questions, even at the same token count.
    question.content_hash =
        DeriveSeed(HashGeneratedQuestion(question, context.model_setup.tokenizer,
                                         entry.length.ToTokens(segment_length), sample_index,
                                         context.request.held_out),
                   entry.length.is_in_segments);
  }
  return question;
}

// The output of an earlier --per-sample may be replaced, but it can also be read as records.
void ThrowIfRecordFile(const std::string& output_path, std::span<const RecordReference> records) {
  std::set<const FileShards*> checked_shards;
  for (const RecordReference& record : records) {
    if (!checked_shards.insert(record.shards.get()).second) continue;
    for (const InputFile& file : record.shards->files()) {
      if (std::error_code ignored; std::filesystem::equivalent(file.path, output_path, ignored))
        throw UserError("--per-sample would overwrite {}, which is in data.records", output_path);
    }
  }
}

// Reads TaskEntry::records, and checks EvalRequest::group_fields before the model runs. Records'
// fields bypass the EvalCache, because the data fingerprint doesn't cover them.
void PrepareFields(const EvalContext& context, const TestData& data,
                   std::vector<TaskEntry>& entries) {
  constexpr int64_t kProbedQuestionCount = 16;  // Per entry. Generated ones share their fields.
  const std::vector<std::string>& group_fields = context.request.group_fields;
  const auto record_progress = [&] { context.world.activity().RecordProgress(); };
  FieldCatalog catalog;
  std::vector<RecordReference> records;
  for (const TaskEntry& entry : entries) {
    for (int64_t index = 0; index < entry.sample_count; ++index) {
      const bool is_probed = index < kProbedQuestionCount && !catalog.ContainsAll(group_fields);
      if (!is_probed && entry.task != "records") break;
      const Question question = MakeEntryQuestion(context, data, entry, index);
      if (is_probed)
        catalog.Add(MakeUnscoredResult(question, {}, context.model_setup.spec().segmentation()));
      if (entry.task == "records") records.push_back(question.record);
      record_progress();
    }
  }
  ThrowIfRecordFile(context.request.per_sample_path, records);
  std::vector<RecordDetails> details =
      ReadRecordDetails(records, context.model_setup.config.data.fields, record_progress);
  for (auto next = details.begin(); TaskEntry& entry : entries) {
    for (int64_t index = 0; entry.task == "records" && index < entry.sample_count; ++index) {
      if (!catalog.ContainsAll(group_fields))
        catalog.Add({.details = {.fields_json = next->fields_json}});
      entry.records.push_back(std::move(*next++));
    }
  }
  catalog.Check(group_fields);
}

// Evaluates `entries`, which have one length, together, so that they share batches.
void EvaluateLength(EvalJob& job, const TestData& data, std::span<TaskEntry> entries) {
  const Config& config = job.model_setup().config;
  const SampleLength length = entries[0].length;
  const int64_t token_length = length.ToTokens(config.segment_length());
  const int64_t first_entry_index = job.entry_count();
  DistributedEvaluator::SampleIds sample_ids;
  double token_count = 0;
  for (int64_t entry_index = first_entry_index; const TaskEntry& entry : entries) {
    const bool is_in_pairs = IsPairTask(entry.task) && !length.is_in_segments;
    for (SampleId id{entry_index++, 0}; id.sample_index < entry.sample_count; ++id.sample_index) {
      if (job.cache().Contains(id)) continue;
      sample_ids.push_back(id);
      token_count += token_length * (is_in_pairs ? CountTokensPerPair(config.data) : 1);
    }
  }
  const auto make_question = [&](int64_t entry_index, int64_t sample_index) {
    return MakeEntryQuestion(job.context(), data, entries[entry_index - first_entry_index],
                             sample_index);
  };
  const std::vector<SampleResult> new_results =
      job.MakeDistributedEvaluator("at " + FormatLength(length), token_count)
          .EvaluateSamples(sample_ids, make_question);
  for (TaskEntry& task_entry : entries) {
    const Coverage& coverage = task_entry.coverage;
    ScoreEntry entry{
        .task = task_entry.task,
        .length = FormatLength(length),
        .too_long_count = coverage.total_count - coverage.fitting_count - coverage.too_short_count,
        .results = job.cache().MergeResults(job.entry_count(), new_results),
        .distinct_count = IsStoryTask(task_entry.task) ? coverage.fitting_count : 0,
        .min_tokens = coverage.min_tokens,
        .too_short_count = coverage.too_short_count,
        .token_budget = length.is_in_segments ? token_length : 0};
    for (const auto& [result, record] : std::views::zip(entry.results, task_entry.records)) {
      result.question = std::move(record.question);
      result.details.fields_json = std::move(record.fields_json);
    }
    for (const SampleResult& result : entry.results) entry.totals.Add(result);
    job.AddEntry(std::move(entry));
  }
}

struct TaskSelection {
  TestData data;
  std::vector<TaskEntry> entries;  // By length, and then by task.
  std::string description;         // Of the lengths and their sample counts.
};

// Collective.
TaskSelection SelectTaskSamples(const EvalContext& context) {
  const EvalRequest& request = context.request;
  const Config& config = context.model_setup.config;
  const TaskMix& tasks = config.data.tasks;
  const std::vector<EvalLength> eval_lengths =
      GetEvalLengths(request, HasLongContextTask(tasks) ? "0k,1k,4k" : "0k");
  std::string sample_selection;
  std::vector<SampleLength> lengths;
  for (const auto& [length, sample_count] : eval_lengths) {
    if (sample_count * std::ssize(tasks) > kMaxSamplesPerLength)
      throw UserError("a length has at most {} questions over all tasks", kMaxSamplesPerLength);
    sample_selection +=
        std::format(" {}{}:{}", length.count, length.is_in_segments ? "seg" : "", sample_count);
    lengths.push_back(length);
  }
  if (request.held_out && context.stored_config)
    RefuseLargerHoldOut(*context.stored_config, config);
  TestData data = OpenTestData(context.model_setup,
                               request.held_out ? DatasetMode::kHeldOut : DatasetMode::kTest,
                               context.world, lengths);

  std::vector<TaskEntry> entries;
  for (const auto& [length, sample_count] : eval_lengths) {
    for (const WeightedTask& task : tasks) {
      const Coverage coverage = data.GetCoverage(task.name, length, config.segment_length());
      entries.push_back(
          {task.name, length, coverage,
           ChooseSampleCount(task.name, length.count, sample_count, coverage.fitting_count)});
    }
  }
  if (context.world.rank() == 0 && context.needs_fields()) PrepareFields(context, data, entries);
  return {std::move(data), std::move(entries), sample_selection};
}

}  // namespace

std::string CheckEvalTasks(const EvalContext& context) {
  return SelectTaskSamples(context).data.fingerprint();
}

void EvaluateTasks(EvalJob& job) {
  const Config& config = job.model_setup().config;
  const TaskMix& tasks = config.data.tasks;
  auto [data, entries, sample_selection] = SelectTaskSamples(job.context());
  for (const std::string& note : data.notes()) LogLine(note);
  if (HasStoryTask(tasks) && (config.data.stories == kBuiltin || config.data.noise == kBuiltin))
    Log("scores on built-in data can't be compared with published ones");
  job.OpenCache(data.fingerprint(), sample_selection);
  for (const auto length_entries : entries | std::views::chunk(tasks.size()))
    EvaluateLength(job, data, length_entries);
}

}  // namespace baton
