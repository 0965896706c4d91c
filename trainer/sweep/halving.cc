#include "trainer/sweep/halving.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/setup/curriculum.h"
#include "trainer/store/metrics_file.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/results.h"

namespace baton {
namespace {

// Returns the number, from 1, of the last stage with `segment_count` segments that another stage
// follows. Returns 0 if there is none, or if the trial's --from checkpoint has trained that stage.
int64_t FindBoundaryStage(const Trial& trial, int64_t segment_count) {
  const Config& config = trial.config;
  int64_t stage_number = config.stage_count() - 1;
  while (stage_number > 0 && config.curriculum.segments[stage_number - 1] != segment_count)
    --stage_number;
  return stage_number > 0 && trial.stage_signatures[stage_number - 1].is_inherited ? 0
                                                                                   : stage_number;
}

// Sums over the seeds of a setting, at a stage boundary.
struct BoundaryTotals {
  // Adds the best validation in stage `stage_number` of `run`, up to `max_score`, and the tokens up
  // to its end. A run that gave up earlier scores 0.
  void Add(const RunDirectory& run, int64_t stage_number, double max_score) {
    double best_score = 0;
    ReadMetrics(run.metrics_path(), /*after_step=*/0, [&](const MetricsRecord& record) {
      if (record.kind == "train" && record.stage <= stage_number) token_count += record.token_count;
      if (record.kind == "validation" && record.stage == stage_number) {
        const TrainingProgress progress{.accuracy = record.exact_match, .loss = record.task_loss};
        best_score = std::fmax(best_score, progress.ComputeValidationScore());
      }
    });
    shortfall += max_score - std::min(best_score, max_score);
    ++seed_count;
  }
  // Lower is better. The rounding makes equal means equal, whatever the order of their sums.
  std::pair<double, double> GetSortKey() const {
    return {std::round(1e9 * shortfall / seed_count), token_count / seed_count};
  }

  double shortfall = 0, token_count = 0;
  int64_t seed_count = 0;
};

}  // namespace

std::vector<int64_t> ListHalvingSegmentCounts(const TrialSet& trial_set) {
  if (!trial_set.spec.halving) return {};
  const auto find_trial_without = [&](int64_t segment_count) {
    return std::ranges::find_if(trial_set.trials, [&](const Trial& trial) {
      return trial.shared_stage_count == 0 && FindBoundaryStage(trial, segment_count) == 0;
    });
  };
  std::vector<int64_t> counts = trial_set.spec.halving->segment_counts;
  for (const int64_t count : counts) {
    if (const auto trial = find_trial_without(count); trial != trial_set.trials.end()) {
      throw UserError(
          "sweep.halving.after is {}, but {} trains no stage of {} before its last stage", count,
          trial->directory, FormatCount(count, "segment"));
    }
  }
  if (counts.empty()) {
    counts = trial_set.trials.back().config.curriculum.segments.values;
    std::erase_if(
        counts, [&](int64_t count) { return find_trial_without(count) != trial_set.trials.end(); });
    // One segment passes no memory, so it says little about the later stages.
    if (std::ranges::any_of(counts, [](int64_t count) { return count > 1; })) std::erase(counts, 1);
  }
  if (counts.empty()) {
    throw UserError(
        "sweep.halving compares trials after a stage with the same number of segments, but the "
        "curricula have none in common before their last stage");
  }
  std::ranges::sort(counts);
  counts.erase(std::ranges::unique(counts).begin(), counts.end());
  for (const Trial& trial : trial_set.trials) {
    const auto get_stage = [&](int64_t count) { return FindBoundaryStage(trial, count); };
    if (trial.shared_stage_count == 0 && !std::ranges::is_sorted(counts, {}, get_stage)) {
      throw UserError("sweep.halving needs the stages of {} segments in that order, unlike {}",
                      JoinStrings(counts, ", "), trial.directory);
    }
  }
  return counts;
}

SuccessiveHalving::SuccessiveHalving(const TrialSet& trial_set,
                                     std::filesystem::path sweep_directory)
    : trial_set_(trial_set),
      sweep_directory_(std::move(sweep_directory)),
      segment_counts_(ListHalvingSegmentCounts(trial_set)),
      goals_(trial_set.trials.size()) {
  SetRoundGoals();
}

void SuccessiveHalving::SetRoundGoals() {
  // The most stages that a child of each run needs. Children follow their parents.
  std::vector<int64_t> needed_counts(goals_.size());
  for (int index = static_cast<int>(goals_.size()) - 1; index >= 0; --index) {
    const Trial& trial = trial_set_.trials[index];
    TrialGoal& goal = goals_[index];
    if (trial.shared_stage_count > 0) {
      goal.stage_count = needed_counts[index] < trial.shared_stage_count ? needed_counts[index] : 0;
    } else if (!goal.is_stopped) {
      goal.stage_count =
          is_last_round() ? 0 : FindBoundaryStage(trial, segment_counts_[round_index_]);
    }
    if (trial.parent_index < 0) continue;
    needed_counts[trial.parent_index] =
        std::max(needed_counts[trial.parent_index],
                 goal.stage_count > 0 ? goal.stage_count : trial.config.stage_count());
  }
}

std::optional<std::filesystem::path> SuccessiveHalving::FindPausedRun(int trial_index) const {
  const int64_t stage_count = goals_[trial_index].stage_count;
  for (int index = trial_index; index >= 0; index = trial_set_.trials[index].parent_index) {
    const Trial& run = trial_set_.trials[index];
    // An ancestor's last stage can end before its child's does.
    if (index != trial_index && run.shared_stage_count <= stage_count) break;
    const TrialResult result = ReadTrialResult(sweep_directory_ / run.directory);
    if (result.state == TrialState::kFinished || result.state == TrialState::kGaveUp ||
        result.trained_stage_count >= stage_count)
      return sweep_directory_ / run.directory;
  }
  return std::nullopt;
}

std::string SuccessiveHalving::StartNextRound() {
  std::vector<int> paused_indices;
  // A promotion ends a stage at the first validation above the threshold, so higher scores are a
  // matter of chance. They count as equal, and the tokens that they took decide.
  double max_score = 1;
  for (const auto& [index, trial] : std::views::enumerate(trial_set_.trials)) {
    if (trial.shared_stage_count > 0 || !goals_[index].is_pause()) continue;
    paused_indices.push_back(static_cast<int>(index));
    const double threshold = GetPromotionThreshold(trial.config, goals_[index].stage_count - 1);
    if (threshold > 0) max_score = std::min(max_score, threshold);
  }
  std::map<std::vector<std::string>, BoundaryTotals> totals;  // By labels.
  for (const int index : paused_indices) {
    if (const std::optional<std::filesystem::path> run = FindPausedRun(index)) {
      totals[trial_set_.trials[index].labels].Add(RunDirectory(*run), goals_[index].stage_count,
                                                  max_score);
    }
  }
  auto keys = std::ranges::to<std::vector>(totals | std::views::values |
                                           std::views::transform(&BoundaryTotals::GetSortKey));
  std::ranges::sort(keys);
  const auto kept_count = static_cast<size_t>(
      std::max(1.0, std::ceil(trial_set_.spec.halving->keep_fraction * keys.size() - 1e-9)));
  // Settings that tie with the last kept one continue too.
  std::erase_if(
      totals, [&](const auto& entry) { return entry.second.GetSortKey() > keys[kept_count - 1]; });
  for (const int index : paused_indices)
    goals_[index].is_stopped = !totals.contains(trial_set_.trials[index].labels);
  const int64_t segment_count = segment_counts_[round_index_++];
  SetRoundGoals();
  return std::format("successive halving keeps {} of {} after the stage of {}", totals.size(),
                     FormatCount(std::ssize(keys), "setting"),
                     FormatCount(segment_count, "segment"));
}

}  // namespace baton
