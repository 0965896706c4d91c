#include "trainer/sweep/trial_set.h"

#include <format>
#include <utility>

#include "base/strings.h"
#include "data/length.h"
#include "trainer/config/defaults.h"
#include "trainer/config/parse.h"
#include "trainer/sweep/results.h"
#include "trainer/sweep/shared_runs.h"
#include "trainer/sweep/trial_configs.h"

namespace baton {
namespace {

// Returns a directory name prefix from the first 60 characters of `labels`: {"1e-3", "rmt, big"}
// gives "1e-3-rmt-big-".
std::string MakeSlug(const std::vector<std::string>& labels) {
  std::string slug;
  for (const char c : std::format("{} ", JoinStrings(labels, " ")).substr(0, 60)) {
    const bool is_allowed = IsLetter(c) || IsDigit(c) || (c == '.' && !slug.empty());
    if (is_allowed || (!slug.empty() && !slug.ends_with('-'))) slug += is_allowed ? c : '-';
  }
  return slug.empty() || slug.ends_with('-') ? slug : slug + "-";
}

// At length 0k, the task `text` is evaluated at the length of the trial's last stage. If that
// differs between `trials`, returns lengths that are the same for all. Otherwise returns "", which
// selects the evaluation's default.
std::string ChooseCommonLengths(const std::vector<Trial>& trials) {
  std::set<int64_t> text_lengths;
  bool has_noise = false;
  for (const Trial& trial : trials) {
    const Config& config = trial.config;
    has_noise = has_noise || HasLongContextTask(config.data.tasks);
    const int64_t segment_length = config.model.segment.value_or(kDefaultSegmentLength);
    if (HasTask(config.data.tasks, "text"))
      text_lengths.insert(segment_length * config.curriculum.segments.values.back());
  }
  if (text_lengths.size() < 2) return "";
  return has_noise ? "1k,4k" : FormatLength(*text_lengths.rbegin());
}

}  // namespace

TrialSet BuildTrialSet(const std::filesystem::path& path, const std::vector<std::string>& overrides,
                       const std::filesystem::path& sweep_directory, const BranchRequest& branch) {
  const Config base = ReadBaseConfig(path, overrides);
  TrialSet trial_set{ReadSweepSpec(path), path.filename()};
  if (!sweep_directory.empty() && IsSweepDirectory(sweep_directory))
    trial_set.version = ReadSweepManifest(sweep_directory).version;
  trial_set.source = FindBranchSource(branch, sweep_directory);
  Config scratch;
  const std::set<std::string> argument_keys = ApplyOverrides(scratch, overrides);
  if (trial_set.spec.seeds.empty() || argument_keys.contains("seed"))
    trial_set.spec.seeds = {base.seed};
  TrainingContext context{.rank_count = trial_set.spec.ranks_per_trial,
                          .is_branch = trial_set.source.has_value()};
  const std::vector<Trial> unseeded_trials =
      MakeTrialConfigs(trial_set, base, argument_keys, context.varied_keys);
  if (trial_set.spec.lengths.empty() && trial_set.version > SweepVersion::kFirst)
    trial_set.spec.lengths = ChooseCommonLengths(unseeded_trials);

  ExistingRuns existing_runs(context, trial_set.source);
  std::vector<Trial> trials;
  std::set<std::string> directories;
  for (const int64_t seed : trial_set.spec.seeds) {
    for (Trial trial : unseeded_trials) {
      trial.config.seed = seed;
      trial.directory =
          existing_runs.NameDirectory(std::format("trials/{}seed{}-", MakeSlug(trial.labels), seed),
                                      trial.config, trial.config.stage_count());
      trial.stage_signatures = ComputeTrainingSignatures(trial.config, context, trial_set.source);
      if (directories.insert(trial.directory).second) trials.push_back(std::move(trial));
    }
  }

  existing_runs.Scan(sweep_directory, directories);
  for (Trial& trial : trials) trial.directory = existing_runs.Resolve(trial.directory);
  trial_set.trials = InsertSharedRuns(trials, existing_runs);
  trial_set.former_runs = existing_runs.ListFormerRuns();
  return trial_set;
}

}  // namespace baton
