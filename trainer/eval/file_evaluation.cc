// EvaluateFiles() of eval_job.h.
#include <format>
#include <set>

#include "base/file_memo.h"
#include "base/files.h"
#include "base/strings.h"
#include "data/babi/babilong_file.h"
#include "data/corpus/documents.h"
#include "trainer/eval/eval_job.h"
#include "trainer/eval/file_entries.h"
#include "trainer/eval/score_groups.h"
#include "trainer/setup/data_setup.h"
#include "trainer/setup/rank_check.h"
#include "trainer/store/trained_model.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

BabilongFile OpenEvaluatedFile(const EvalContext& context, const std::string& path) {
  const TaskMix& tasks = context.model_setup.config.data.tasks;
  return BabilongFile(path, context.request.tasks.empty() || tasks.size() > 1 ? "" : tasks[0].name,
                      context.needs_fields());
}

// Returns std::nullopt after EvalRequest::sample_count records.
std::optional<BabilongRecord> ReadEvaluatedRecord(const EvalContext& context, BabilongFile& file,
                                                  int64_t read_count) {
  if (context.request.sample_count > 0 && read_count >= context.request.sample_count)
    return std::nullopt;
  context.world.activity().RecordProgress();
  return file.ReadNext();
}

// Checks EvalRequest::group_fields before the model runs. Reading stops once all have occurred.
void CheckFileFields(const EvalContext& context, const std::vector<std::string>& paths) {
  const std::vector<std::string>& group_fields = context.request.group_fields;
  FieldCatalog catalog;
  for (const std::string& path : paths) {
    if (catalog.ContainsAll(group_fields)) return;
    BabilongFile file = OpenEvaluatedFile(context, path);
    for (int64_t read_count = 0; !catalog.ContainsAll(group_fields); ++read_count) {
      const std::optional<BabilongRecord> record = ReadEvaluatedRecord(context, file, read_count);
      if (!record) break;
      catalog.Add({.target = record->target,
                   .details = {.fields_json = record->fields_json, .token_count = 1}});
    }
  }
  catalog.Check(group_fields);
}

// Adds one entry for each task in the file `path`. Ranks 0 to `reader_count` - 1 each read the
// file, and take its records round-robin.
void EvaluateFile(EvalJob& job, const std::string& path, const std::string& setting,
                  int64_t file_index, int reader_count) {
  const ModelSetup& model_setup = job.model_setup();
  const DataOptions& data_options = model_setup.config.data;
  const int rank = job.world().rank();
  std::optional<BabilongFile> file;
  if (rank < reader_count) file = OpenEvaluatedFile(job.context(), path);
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  const Tokenizer tokenizer = ConfigureTokenizer(model_setup.tokenizer, data_options);
  int64_t read_count = 0;
  const auto next_sample = [&]() -> std::optional<EvalSample> {
    while (auto record =
               file ? ReadEvaluatedRecord(job.context(), *file, read_count) : std::nullopt) {
      const SampleId id{file_index, read_count++};
      if (id.sample_index % reader_count != rank || job.cache().Contains(id)) continue;
      const uint64_t content_hash =
          HashText(record->target, HashText(record->question, HashText(record->input)));
      if (const std::string question_text(Trim(record->question));
          data_options.question_first && !record->input.starts_with(question_text))
        record->input.insert(0, question_text + " ");
      Question question =
          TokenizeRecord(*record, tokenizer, special_tokens, data_options.trim_question);
      if (question.prompt.size() == 0)
        throw UserError("{}: record {} has no text", path, read_count);
      question.content_hash = content_hash;
      return EvalSample{std::move(question), id};
    }
    return std::nullopt;
  };
  // An estimate for the progress bar: English has about four bytes per token.
  const double token_count = fs::is_regular_file(path) ? fs::file_size(path) / 4.0 : 0;
  const std::vector<SampleResult> new_results =
      job.MakeDistributedEvaluator(path, token_count).EvaluateSamples(next_sample);
  if (const std::string note = file ? file->skipped().Summarize("") : ""; !note.empty())
    LogLine(note);
  if (file && read_count == 0) throw UserError("{} has no records", path);
  for (ScoreEntry& entry :
       MakeFileEntries(path, setting, job.cache().MergeResults(file_index, new_results))) {
    if (const std::string note = DescribeBabilongOverlap(entry.task); !note.empty()) LogLine(note);
    job.AddEntry(std::move(entry));
  }
}

struct EvaluatedFiles {
  std::vector<std::string> paths;
  std::vector<int> reader_counts;
  std::string data_fingerprint;  // Empty if one is a pipe.
};

// Collective.
EvaluatedFiles SelectEvaluatedFiles(const EvalContext& context) {
  const EvalRequest& request = context.request;
  const World& world = context.world;
  const DataOptions& data_options = context.model_setup.config.data;
  for (const ConfigDifference& change : context.changes) {
    if (std::set<std::string>{"data.rename", "data.span", "data.text", "data.records"}.contains(
            change.key))
      throw UserError("{} can't change a file's samples", change.key);
  }
  const TaskMix tasks = request.tasks.empty() ? TaskMix() : data_options.tasks;
  const std::vector<std::string> files =
      ExpandInputPaths(request.files, {".json", ".jsonl", ".parquet"}, tasks);
  CheckRanksAgree(world, "the list of files", std::to_string(files.size()));
  std::string data_fingerprint;
  std::vector<int> reader_counts;
  for (const std::string& path : files) {
    if (tasks.size() > 1 && !HasTask(tasks, ParseFileName(path).task))
      throw UserError("--tasks must name the one task that {} holds", path);
    if (tasks.size() == 1) ResolveFileTask(path, tasks[0].name);
    if (world.rank() == 0 && !fs::is_other(path)) OpenFile(path);
    // A pipe can be read only once, so only rank 0 reads it; its reader count is recorded as 0.
    const bool is_shared = !world.AllReduceAny(!fs::is_regular_file(path));
    reader_counts.push_back(is_shared ? world.size() : 0);
    if (!is_shared) continue;
    const std::string digest = MemoizeByFile(
        path, "sha256", GetMemoDirectory(CorpusSource::ForText(data_options).GetCacheDirectory()),
        [&] { return HashFile(path); });
    CheckRanksAgree(world, path, digest);
    data_fingerprint += std::format(" {} {}", ParseFileName(path).task, digest);
  }
  // A pipe has no digest, so it disables the cache.
  const bool has_pipe = std::ranges::contains(reader_counts, 0);
  if (world.rank() == 0 && !has_pipe) CheckFileFields(context, files);
  return {files, reader_counts, has_pipe ? "" : data_fingerprint};
}

}  // namespace

std::string CheckEvalFiles(const EvalContext& context) {
  const EvaluatedFiles files = SelectEvaluatedFiles(context);
  for (const std::string& path : files.paths) {
    if (!fs::is_other(path) && !OpenEvaluatedFile(context, path).ReadNext())
      throw UserError("{} has no records", path);
  }
  return files.data_fingerprint;
}

void EvaluateFiles(EvalJob& job) {
  const auto [files, reader_counts, data_fingerprint] = SelectEvaluatedFiles(job.context());
  job.OpenCache(data_fingerprint,
                std::format("{} {}", job.request().tasks, job.request().sample_count));
  const std::vector<std::string> settings = DeriveSettingNames(files);
  for (int64_t file_index = 0; file_index < std::ssize(files); ++file_index) {
    EvaluateFile(job, files[file_index], settings[file_index], file_index,
                 std::max(reader_counts[file_index], 1));
  }
}

}  // namespace baton
