#include "trainer/eval/eval_job.h"

#include <chrono>
#include <format>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/paths.h"
#include "trainer/eval/conditions.h"
#include "trainer/eval/per_sample.h"
#include "trainer/eval/predictions.h"
#include "trainer/eval/score_groups.h"
#include "trainer/store/run_directory.h"
#include "trainer/store/trained_model.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {

EvalJob::EvalJob(const TrainedModel& trained, const EvalRequest& request,
                 const std::function<void(const ScoreEntry&)>& on_entry)
    : trained_(trained),
      request_(request),
      on_entry_(on_entry),
      evaluator_(trained.model(), trained.model_setup(), trained.runtime()) {
  if (world().rank() > 0) return;
  if (!request.per_sample_path.empty()) CheckPerSamplePath(request.per_sample_path);
  if (request.predictions_directory.empty()) return;
  CreateDirectories(request.predictions_directory);
  const AtomicFile probe(std::filesystem::path(request.predictions_directory) / "probe");
  if (!std::ofstream(probe.temporary_path()))
    throw UserError("cannot write in {}", request.predictions_directory);
}

EvalContext EvalJob::context() const {
  return {world(), request_, model_setup(), trained_.changes(), trained_.stored_config()};
}

void EvalJob::OpenCache(const std::string& data_fingerprint, const std::string& sample_selection) {
  data_digest_ = Digest().Update(data_fingerprint).FinalizeHex();
  if (world().rank() == 0) {
    // The digest omits the layout and the batch size, so that a job can resume on other ranks.
    Config config = model_setup().config;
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
  cache_digest_ = world().Broadcast(data_fingerprint.empty() ? "" : cache_digest_);
  VLOG(1) << "evaluation: cache_digest=" << cache_digest_ << " data_digest=" << data_digest_
          << " batch_size=" << evaluator_.batch_size();
  // The interrupted command may have had neither --per-sample nor --group-by.
  const auto is_complete = [&](const SampleResult& result) {
    return (request_.per_sample_path.empty() || result.details.has_log_probability) &&
           (!context().needs_fields() || request_.files.empty() ||
            !result.details.fields_json.empty());
  };
  cache_.emplace(world(), GetOutputDirectory(), cache_digest_, is_complete);
}

DistributedEvaluator EvalJob::MakeDistributedEvaluator(const std::string& label,
                                                       double token_count) {
  return {.evaluator = evaluator_,
          .on_progress = MakeProgressCallback("evaluating " + label, token_count / world().size()),
          .on_batch = [this](std::span<const SampleResult> batch) { cache_->Append(batch); },
          .snapshot_prefix = cache_->GetSnapshotPrefix(),
          .computes_log_probabilities = !request_.per_sample_path.empty()};
}

void EvalJob::AddEntry(ScoreEntry entry) {
  entry.conditions = DescribeVariant(trained_, request_);
  entry.data_digest = data_digest_;
  if (world().rank() == 0) entry.groups = GroupResults(entry, request_.group_fields);
  entries_.push_back(std::move(entry));
  if (on_entry_) on_entry_(entries_.back());
}

std::vector<ScoreEntry> EvalJob::Finish() {
  world().Barrier();
  if (world().rank() > 0) return std::move(entries_);
  if (!request_.predictions_directory.empty()) {
    WritePredictions(request_.predictions_directory,
                     request_.blank_memory ? "baton-blank-memory" : "baton", entries_);
  }
  if (!request_.per_sample_path.empty()) WritePerSampleFile(request_.per_sample_path, entries_);
  if (!trained_.run_path().empty() && !cache_digest_.empty()) SaveResults();
  cache_->RemoveFiles();
  // The fields of a pipe's rows are known only now.
  if (!request_.files.empty()) CheckGroupFields(entries_, request_.group_fields);
  return std::move(entries_);
}

std::filesystem::path EvalJob::GetOutputDirectory() const {
  return trained_.run_path().empty() ? GetUserCacheDirectory() / "baton/evaluations"
                                     : RunDirectory(trained_.run_path()).eval_directory();
}

void EvalJob::SaveResults() const try {
  constexpr size_t kMaxSavedGroups = 100;  // Per field and entry. A report can't show more.
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  nlohmann::ordered_json json = {{"finished_at", now.count()},
                                 {"weights", trained_.weights_digest()},
                                 {"data", data_digest_},
                                 {"conditions", DescribeConditions(trained_, request_)},
                                 {"cells", nlohmann::ordered_json::array()}};
  for (const ScoreEntry& entry : entries_) {
    nlohmann::ordered_json& cell = json["cells"].emplace_back(ToJson(entry));
    for (const auto& [field, groups] : entry.groups) {
      if (groups.size() > kMaxSavedGroups) cell["groups"].erase(field);
    }
  }
  CreateDirectories(GetOutputDirectory());
  WriteFileAtomically(GetOutputDirectory() / (cache_digest_ + ".json"), FormatJsonLine(json));
} catch (const std::runtime_error& error) {
  Log("the results aren't kept for the report: {}", error.what());
}

std::vector<EvalLength> GetEvalLengths(const EvalRequest& request, const char* default_lengths) {
  return ParseEvalLengths(request.lengths.empty() ? default_lengths : request.lengths,
                          request.sample_count > 0 ? request.sample_count : kDefaultSampleCount);
}

}  // namespace baton
