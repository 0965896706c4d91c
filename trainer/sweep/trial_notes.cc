#include "trainer/sweep/trial_notes.h"

#include <format>
#include <map>
#include <ranges>

#include "base/strings.h"
#include "trainer/config/field.h"

namespace baton {
namespace {

// Adds the keys in which two trials differ to `keys`, or the axes if their configs are equal.
void AddDifferingKeys(const SweepSpec& spec, Trial first, Trial second,
                      std::set<std::string>& keys) {
  bool has_difference = false;
  for (const auto& [first_field, second_field] :
       std::views::zip(BindFields(first.config), BindFields(second.config))) {
    if (first_field.get() == second_field.get()) continue;
    keys.insert(first_field.key);
    has_difference = true;
  }
  for (size_t axis = 0; axis < spec.axes.size() && !has_difference; ++axis) {
    if (first.labels[axis] != second.labels[axis]) keys.insert(spec.axes[axis].name);
  }
}

std::vector<std::string> DescribeDuplicateTrials(const TrialSet& trial_set) {
  std::map<std::string, std::vector<const Trial*>> duplicates;  // By the last stage's signature.
  for (const Trial& trial : trial_set.trials) {
    if (trial.shared_stage_count == 0)
      duplicates[trial.stage_signatures.back().end].push_back(&trial);
  }
  std::vector<std::string> lines;
  for (const std::vector<const Trial*>& trials : duplicates | std::views::values) {
    if (trials.size() < 2) continue;
    std::set<std::string> keys;
    for (const Trial* trial : trials | std::views::drop(1))
      AddDifferingKeys(trial_set.spec, *trials.front(), *trial, keys);
    lines.push_back(std::format(
        "trained once, since their values of {} train alike: {}", JoinStrings(keys, ", "),
        JoinStrings(trials | std::views::transform(&Trial::directory), ", ")));
  }
  std::ranges::sort(lines);
  return lines;
}

std::vector<std::string> DescribeBranchSource(const TrialSet& trial_set,
                                              const BranchSource& source) {
  std::vector<std::string> lines = {std::format(
      "the source of all trials is {}{}, with the weights {}", source.checkpoint_path.string(),
      source.progress ? std::format(", of step {}", source.progress->step) : "",
      source.weights_digest.substr(0, 8))};
  int64_t continuing_count = 0, restarting_count = 0;
  for (const Trial& trial : trial_set.trials) {
    if (trial.shared_stage_count == 0)
      ++(source.IsContinuedBy(trial.config) ? continuing_count : restarting_count);
  }
  if (continuing_count > 0 && restarting_count > 0) {
    lines.push_back(
        std::format("warning: that run's curriculum is continued by {} and started anew by {}; "
                    "with --weights-only, all begin at step 0",
                    FormatCount(continuing_count, "trial"), restarting_count));
  }
  return lines;
}

}  // namespace

std::vector<std::string> ListTrialNotes(const TrialSet& trial_set) {
  std::vector<std::string> lines;
  if (trial_set.source) lines = DescribeBranchSource(trial_set, *trial_set.source);
  lines.append_range(DescribeDuplicateTrials(trial_set));
  return lines;
}

}  // namespace baton
