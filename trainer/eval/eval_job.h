// The state of one ScoreModel() call, which generated tasks and files share.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/eval/distributed_evaluator.h"
#include "trainer/eval/eval_cache.h"
#include "trainer/eval/eval_context.h"
#include "trainer/eval/eval_length.h"
#include "trainer/eval/evaluate.h"

namespace baton {

class EvalJob {
 public:
  // Throws a UserError on rank 0 if an output of `request` can't be written. The arguments must
  // outlive this object.
  EvalJob(const TrainedModel& trained, const EvalRequest& request,
          const std::function<void(const ScoreEntry&)>& on_entry);

  const TrainedModel& trained() const { return trained_; }
  const EvalRequest& request() const { return request_; }
  const ModelSetup& model_setup() const { return evaluator_.model_setup(); }
  const World& world() const { return evaluator_.world(); }
  int64_t entry_count() const { return std::ssize(entries_); }
  EvalContext context() const;

  // Collective. Computes the digests and opens cache(). `data_fingerprint` identifies the data, and
  // `sample_selection` the samples taken from it. An empty `data_fingerprint` disables the cache
  // and the saved results.
  void OpenCache(const std::string& data_fingerprint, const std::string& sample_selection);
  EvalCache& cache() { return *cache_; }
  // Returns an evaluator that writes to cache() and shows a progress bar over `token_count` tokens.
  DistributedEvaluator MakeDistributedEvaluator(const std::string& label, double token_count);
  // Sets the groups and the fields that all entries share, and passes `entry` to `on_entry`.
  void AddEntry(ScoreEntry entry);
  // Collective. Writes the output files, and returns the entries.
  std::vector<ScoreEntry> Finish();

 private:
  std::filesystem::path GetOutputDirectory() const;
  // Writes all entries to DIGEST.json for `baton report`. A write error is only logged.
  void SaveResults() const;

  const TrainedModel& trained_;
  const EvalRequest& request_;
  const std::function<void(const ScoreEntry&)>& on_entry_;
  Evaluator evaluator_;
  std::string data_digest_, cache_digest_;
  std::optional<EvalCache> cache_;
  std::vector<ScoreEntry> entries_;
};

// Returns the lengths of `request`, or else `default_lengths`, with their sample counts.
std::vector<EvalLength> GetEvalLengths(const EvalRequest& request, const char* default_lengths);

// Collective. Adds one entry for each requested length and task, from generated samples.
void EvaluateTasks(EvalJob& job);
// Collective. Adds one entry for each task in each of EvalRequest::files.
void EvaluateFiles(EvalJob& job);

}  // namespace baton
