#include "trainer/eval/evaluate.h"

#include <chrono>
#include <format>
#include <nlohmann/json.hpp>
#include <print>

#include "base/environment.h"
#include "base/file_memo.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/paths.h"
#include "base/strings.h"
#include "base/text_bytes.h"
#include "data/babi/babilong_file.h"
#include "data/corpus/documents.h"
#include "data/length.h"
#include "trainer/eval/conditions.h"
#include "trainer/eval/distributed_evaluator.h"
#include "trainer/eval/eval_cache.h"
#include "trainer/eval/eval_length.h"
#include "trainer/eval/predictions.h"
#include "trainer/eval/segment_scores.h"
#include "trainer/eval/text_score.h"
#include "trainer/setup/data_setup.h"
#include "trainer/setup/rank_check.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/resume.h"
#include "trainer/store/run_directory.h"
#include "trainer/store/trained_model.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Summed over tasks. Every rank stores all results in memory.
constexpr int64_t kMaxSamplesPerLength = 1'000'000;

std::vector<EvalLength> GetEvalLengths(const EvalRequest& request, const char* default_lengths) {
  return ParseEvalLengths(request.lengths.empty() ? default_lengths : request.lengths,
                          request.sample_count > 0 ? request.sample_count : kDefaultSampleCount);
}

// The state of one ScoreModel() call.
class EvalJob {
 public:
  EvalJob(const TrainedModel& trained, const EvalRequest& request,
          const std::function<void(const ScoreEntry&)>& on_entry)
      : trained_(trained),
        request_(request),
        on_entry_(on_entry),
        model_setup_(trained.model_setup()),
        data_options_(model_setup_.config.data),
        world_(trained.runtime().world()),
        evaluator_(trained.model(), model_setup_, trained.runtime()) {}

  std::vector<ScoreEntry> Run() {
    if (request_.files.empty()) {
      EvaluateTasks();
    } else {
      EvaluateFiles();
    }
    world_.Barrier();
    if (world_.rank() > 0) return entries_;
    if (!request_.predictions_directory.empty())
      WritePredictions(request_.predictions_directory,
                       request_.blank_memory ? "baton-blank-memory" : "baton", entries_);
    if (!trained_.run_path().empty() && !cache_digest_.empty()) SaveResults();
    cache_->RemoveFiles();
    return entries_;
  }

 private:
  // Adds one entry for each requested length and task, from generated samples.
  void EvaluateTasks() {
    const TaskMix& tasks = data_options_.tasks;
    const std::vector<EvalLength> eval_lengths =
        GetEvalLengths(request_, NeedsNoise(tasks) ? "0k,1k,4k" : "0k");
    std::string sample_selection;
    std::vector<SampleLength> lengths;
    for (const auto& [length, sample_count] : eval_lengths) {
      if (sample_count * std::ssize(tasks) > kMaxSamplesPerLength)
        throw UserError("a length has at most {} questions over all tasks", kMaxSamplesPerLength);
      sample_selection +=
          std::format(" {}{}:{}", length.count, length.is_in_segments ? "seg" : "", sample_count);
      lengths.push_back(length);
    }
    if (request_.held_out && trained_.stored_config())
      RefuseLargerHoldOut(*trained_.stored_config(), model_setup_.config);
    const TestData data =
        OpenTestData(model_setup_, request_.held_out ? DatasetMode::kHeldOut : DatasetMode::kTest,
                     world_, lengths);
    for (const std::string& note : data.notes()) LogLine(note);
    if (NeedsNoise(tasks) && (data_options_.stories == kBuiltin || data_options_.noise == kBuiltin))
      Log("scores on built-in data can't be compared with published ones");
    OpenCache(data.fingerprint(), sample_selection);
    for (const auto& [length, sample_count] : eval_lengths)
      EvaluateLength(data, length, sample_count);
  }

  // Evaluates all tasks at `length` together, so that they share batches, and adds an entry for
  // each.
  void EvaluateLength(const TestData& data, const SampleLength& length, int64_t requested_count) {
    const TaskMix& tasks = data_options_.tasks;
    const int64_t segment_length = model_setup_.config.segment_length();
    const int64_t token_length = length.ToTokens(segment_length);
    const int64_t first_entry_index = std::ssize(entries_);
    DistributedEvaluator::SampleIds sample_ids;
    double token_count = 0;
    for (int64_t entry_index = first_entry_index; const WeightedTask& task : tasks) {
      const int64_t sample_count =
          ChooseSampleCount(task.name, token_length, requested_count,
                            data.GetCoverage(task.name, length, segment_length).fitting_count);
      for (SampleId id{entry_index++, 0}; id.sample_index < sample_count; ++id.sample_index) {
        if (cache_->Contains(id)) continue;
        sample_ids.push_back(id);
        token_count += token_length * (IsPairTask(task.name) && !length.is_in_segments
                                           ? CountTokensPerPair(data_options_)
                                           : 1);
      }
    }
    const auto make_question = [&](int64_t entry_index, int64_t sample_index) {
      return data.MakeQuestion(tasks[entry_index - first_entry_index].name, length, segment_length,
                               sample_index);
    };
    const std::vector<SampleResult> new_results =
        MakeDistributedEvaluator("at " + FormatLength(length), token_count)
            .EvaluateSamples(sample_ids, make_question);
    for (const WeightedTask& task : tasks) {
      const Coverage coverage = data.GetCoverage(task.name, length, segment_length);
      ScoreEntry entry{.task = task.name,
                       .length = FormatLength(length),
                       .too_long_count =
                           coverage.total_count - coverage.fitting_count - coverage.too_short_count,
                       .results = cache_->MergeResults(std::ssize(entries_), new_results),
                       .distinct_count = IsStoryTask(task.name) ? coverage.fitting_count : 0,
                       .min_tokens = coverage.min_tokens,
                       .too_short_count = coverage.too_short_count,
                       .token_budget = length.is_in_segments ? token_length : 0};
      for (const SampleResult& result : entry.results) entry.totals.Add(result);
      PublishEntry(entries_.emplace_back(std::move(entry)));
    }
  }

  // Sets the fields that all entries share, and passes `entry` to the caller's callback.
  void PublishEntry(ScoreEntry& entry) const {
    entry.conditions = DescribeVariant(trained_, request_);
    entry.data_digest = data_digest_;
    if (on_entry_) on_entry_(entry);
  }

  // Adds the entries of each file in `request_.files`. A pipe has no digest, so it disables the
  // cache.
  void EvaluateFiles() {
    for (const ConfigDifference& change : trained_.changes()) {
      if (std::set<std::string>{"data.rename", "data.span", "data.text", "data.records"}.contains(
              change.key))
        throw UserError("{} can't change a file's samples", change.key);
    }
    const TaskMix tasks = request_.tasks.empty() ? TaskMix() : data_options_.tasks;
    const std::vector<std::string> files =
        ExpandInputPaths(request_.files, {".json", ".jsonl", ".parquet"}, tasks);
    CheckRanksAgree(world_, "the list of files", std::to_string(files.size()));
    std::string data_fingerprint;
    std::vector<int> reader_counts;
    for (const std::string& path : files) {
      if (tasks.size() > 1 && !HasTask(tasks, ParseFileName(path).task))
        throw UserError("--tasks must name the one task that {} holds", path);
      if (tasks.size() == 1) ResolveFileTask(path, tasks[0].name);
      if (world_.rank() == 0 && !fs::is_other(path)) OpenFile(path);
      // A pipe can be read only once, so only rank 0 reads it; its reader count is recorded as 0.
      const bool is_shared = !world_.AllReduceAny(!fs::is_regular_file(path));
      reader_counts.push_back(is_shared ? world_.size() : 0);
      if (!is_shared) continue;
      const std::string digest =
          MemoizeByFile(path, "sha256",
                        GetMemoDirectory(CorpusSource::ForText(data_options_).GetCacheDirectory()),
                        [&] { return HashFile(path); });
      CheckRanksAgree(world_, path, digest);
      data_fingerprint += std::format(" {} {}", ParseFileName(path).task, digest);
    }
    OpenCache(std::ranges::contains(reader_counts, 0) ? "" : data_fingerprint,
              std::format("{} {}", request_.tasks, request_.sample_count));
    const std::vector<std::string> settings = DeriveSettingNames(files);
    for (int64_t file_index = 0; file_index < std::ssize(files); ++file_index)
      EvaluateFile(files[file_index], settings[file_index], file_index,
                   std::max(reader_counts[file_index], 1));
  }

  // Adds one entry for each task in the file `path`. Ranks 0 to `reader_count` - 1 each read the
  // file, and take its records round-robin.
  void EvaluateFile(const std::string& path, const std::string& setting, int64_t file_index,
                    int reader_count) {
    std::optional<BabilongFile> file;
    if (world_.rank() < reader_count)
      file.emplace(path, request_.tasks.empty() || data_options_.tasks.size() > 1
                             ? ""
                             : data_options_.tasks[0].name);
    const SpecialTokens special_tokens = model_setup_.GetSpecialTokens();
    const Tokenizer tokenizer = ConfigureTokenizer(model_setup_.tokenizer, data_options_);
    int64_t read_count = 0;
    const auto next_sample = [&]() -> std::optional<EvalSample> {
      while (file && (request_.sample_count == 0 || read_count < request_.sample_count)) {
        std::optional<BabilongRecord> record = file->ReadNext();
        if (!record) break;
        world_.activity().RecordProgress();
        const SampleId id{file_index, read_count++};
        if (id.sample_index % reader_count != world_.rank() || cache_->Contains(id)) continue;
        if (const std::string question_text(Trim(record->question));
            data_options_.question_first && !record->input.starts_with(question_text))
          record->input.insert(0, question_text + " ");
        Question question =
            TokenizeRecord(*record, tokenizer, special_tokens, data_options_.trim_question);
        if (question.prompt.size() == 0)
          throw UserError("{}: record {} has no text", path, read_count);
        return EvalSample{std::move(question), id};
      }
      return std::nullopt;
    };
    // An estimate for the progress bar: English has about four bytes per token.
    const double token_count = fs::is_regular_file(path) ? fs::file_size(path) / 4.0 : 0;
    const std::vector<SampleResult> new_results =
        MakeDistributedEvaluator(path, token_count).EvaluateSamples(next_sample);
    if (const std::string note = file ? file->skipped().Summarize("") : ""; !note.empty())
      LogLine(note);
    if (file && read_count == 0) throw UserError("{} has no records", path);
    const size_t first_entry_index = entries_.size();
    AppendFileEntries(path, setting, cache_->MergeResults(file_index, new_results), entries_);
    for (ScoreEntry& entry : std::span(entries_).subspan(first_entry_index)) {
      if (const std::string note = DescribeBabilongOverlap(entry.task); !note.empty())
        LogLine(note);
      PublishEntry(entry);
    }
  }

  // Collective. Verifies that the predictions directory is writable, computes the digests, and
  // opens `cache_`. `data_fingerprint` identifies the data, and `sample_selection` the samples
  // taken from it. An empty `data_fingerprint` disables the cache and the saved results.
  void OpenCache(const std::string& data_fingerprint, const std::string& sample_selection) {
    data_digest_ = Digest().Update(data_fingerprint).FinalizeHex();
    if (world_.rank() == 0) {
      if (!request_.predictions_directory.empty()) {
        CreateDirectories(request_.predictions_directory);
        const AtomicFile probe(fs::path(request_.predictions_directory) / "probe");
        if (!std::ofstream(probe.temporary_path()))
          throw UserError("cannot write in {}", request_.predictions_directory);
      }
      // The digest omits the layout and the batch size, so that a job can resume on other ranks.
      Config config = model_setup_.config;
      config.dist = {};
      config.eval.batch = kAuto;
      cache_digest_ = Digest()
                          .Update(std::format("{}\n{}\n{}\n{} {}", trained_.weights_digest(),
                                              ToDigestYaml(config), data_digest_ + sample_selection,
                                              GetEnumName(trained_.runtime().precision()),
                                              DescribeConditions(trained_, request_)))
                          .FinalizeHex()
                          .substr(0, 16);
    }
    cache_digest_ = world_.Broadcast(data_fingerprint.empty() ? "" : cache_digest_);
    VLOG(1) << "evaluation: cache_digest=" << cache_digest_ << " data_digest=" << data_digest_
            << " batch_size=" << evaluator_.batch_size();
    cache_.emplace(world_, GetOutputDirectory(), cache_digest_);
  }

  // Returns an evaluator that writes to `cache_` and shows a progress bar over `token_count`
  // tokens.
  DistributedEvaluator MakeDistributedEvaluator(const std::string& label, double token_count) {
    return {evaluator_, MakeProgressCallback("evaluating " + label, token_count / world_.size()),
            [this](std::span<const SampleResult> batch) { cache_->Append(batch); },
            cache_->GetSnapshotPrefix()};
  }

  fs::path GetOutputDirectory() const {
    return trained_.run_path().empty() ? GetUserCacheDirectory() / "baton/evaluations"
                                       : RunDirectory(trained_.run_path()).eval_directory();
  }

  // Writes all entries to DIGEST.json for `baton report`. A write error is only logged.
  void SaveResults() const try {
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    nlohmann::ordered_json json = {{"finished_at", now.count()},
                                   {"weights", trained_.weights_digest()},
                                   {"data", data_digest_},
                                   {"conditions", DescribeConditions(trained_, request_)},
                                   {"cells", nlohmann::ordered_json::array()}};
    for (const ScoreEntry& entry : entries_) json["cells"].push_back(ToJson(entry));
    CreateDirectories(GetOutputDirectory());
    WriteFileAtomically(GetOutputDirectory() / (cache_digest_ + ".json"), FormatJsonLine(json));
  } catch (const std::runtime_error& error) {
    Log("the results aren't kept for the report: {}", error.what());
  }

  const TrainedModel& trained_;
  const EvalRequest& request_;
  const std::function<void(const ScoreEntry&)>& on_entry_;
  const ModelSetup& model_setup_;
  const DataOptions& data_options_;
  const World& world_;
  Evaluator evaluator_;
  std::string data_digest_, cache_digest_;
  std::optional<EvalCache> cache_;
  std::vector<ScoreEntry> entries_;
};

}  // namespace

std::vector<std::string> GetConfigOverrides(const EvalRequest& request) {
  std::vector<std::string> overrides = request.overrides;
  if (!request.tasks.empty())
    overrides.push_back("data.tasks=" + FormatTasks(ParseTasks(request.tasks)));
  return overrides;
}

std::string ComputeDataDigest(const ModelSetup& model_setup, bool held_out, const World& world) {
  return Digest()
      .Update(
          OpenTestData(model_setup, held_out ? DatasetMode::kHeldOut : DatasetMode::kTest, world)
              .fingerprint())
      .FinalizeHex();
}

std::vector<ScoreEntry> ScoreModel(const TrainedModel& trained, const EvalRequest& request,
                                   const std::function<void(const ScoreEntry&)>& on_entry) {
  return EvalJob(trained, request, on_entry).Run();
}

void RunEvalCommand(const World& world, const EvalRequest& request) {
  // Reject invalid lengths before the model is loaded.
  GetEvalLengths(request, "0k");
  const TrainedModel trained(world, request.model, GetConfigOverrides(request),
                             {.is_memory_blanked = request.blank_memory,
                              .hashes_weights = world.rank() == 0 && request.text_path.empty()});
  const auto print_result = [&](const std::string& text) {
    if (world.rank() != 0) return;
    std::print("{}", request.json ? text : RemoveControlCharacters(text));
    std::fflush(stdout);
  };
  if (request.by_segment) {
    const SegmentScores scores = ScoreTextBySegment(trained, request);
    if (world.rank() == 0) print_result(request.json ? ToJsonLines(scores) : FormatTable(scores));
  } else if (!request.text_path.empty()) {
    const TextScore score = ScoreText(trained, request);
    print_result(request.json ? FormatJsonLine(ToJson(score)) : FormatTable(score));
  } else if (request.json) {
    ScoreModel(trained, request,
               [&](const ScoreEntry& entry) { print_result(FormatJsonLine(ToJson(entry))); });
  } else {
    print_result(FormatTable(ScoreModel(trained, request), request.by_position));
  }
}

}  // namespace baton
