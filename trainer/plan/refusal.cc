#include "trainer/plan/refusal.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <ranges>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/plan/layout_search.h"

namespace baton {
namespace {

constexpr int kMaxSuggestedWorldSize = 1024;
constexpr std::string_view kAutoSettings =
    "train.micro_batch, train.replay, train.replay_layers, train.offload and dist.* on auto";

// One stage of a job, as a value that a suggestion can modify.
struct StageJob {
  Config config;
  ModelFootprint footprint;
  MachineProfile machine;
  int64_t stage = 0;
  int64_t segment_count = config.curriculum.segments[stage];
};

StageEstimator MakeEstimator(const StageJob& job, const ComputeCostModel& cost_model,
                             bool shard_weights) {
  return {job.config,    job.footprint,    job.machine,
          cost_model,    job.stage,        job.config.dist.shard_optimizer != false,
          shard_weights, job.segment_count};
}

// Returns the least peak memory of any layout and sharding.
double EstimateMinJobBytes(const StageJob& job) {
  const ComputeCostModel cost_model(job.config, job.footprint, job.machine);
  const auto estimate_bytes = [&](bool shard_weights) {
    return EstimateMinBytes(MakeEstimator(job, cost_model, shard_weights));
  };
  if (!CanShardWeights(job.config, job.footprint, job.machine)) return estimate_bytes(false);
  if (job.config.dist.shard_weights == true) return estimate_bytes(true);
  return std::min(estimate_bytes(false), estimate_bytes(true));
}

bool FitsInMemory(const StageJob& job) {
  return EstimateMinJobBytes(job) <= job.machine.memory_bytes;
}

StageJob ResetSettingsToAuto(StageJob job) {
  auto& train = job.config.train;
  auto& dist = job.config.dist;
  train.micro_batch = dist.pipeline = kAuto;
  train.replay = train.replay_layers = train.offload = kAuto;
  dist.shard_optimizer = dist.shard_weights = kAuto;
  dist.schedule = kAuto;
  return job;
}

// Describes a layout that fits, for a job that has one.
std::string DescribeFittingLayout(const StageJob& job) {
  const ComputeCostModel cost_model(job.config, job.footprint, job.machine);
  const bool shard_weights =
      EstimateMinBytes(MakeEstimator(job, cost_model, false)) > job.machine.memory_bytes;
  return DescribeLayout(FindFastestLayout(MakeEstimator(job, cost_model, shard_weights)).layout) +
         (shard_weights ? ", sharded weights" : "");
}

// Returns the changes that make `job` fit, each by itself.
std::vector<std::string> ListSuggestions(const StageJob& job,
                                         std::span<const ModelAlternative> alternatives) {
  std::vector<std::string> suggestions;
  const StageJob auto_job = ResetSettingsToAuto(job);
  const bool fits_on_auto = FitsInMemory(auto_job);
  if (fits_on_auto) {
    suggestions.push_back(
        std::format("{}, for instance {}", kAutoSettings, DescribeFittingLayout(auto_job)));
  }
  StageJob variant = job;
  while ((variant.machine.world_size *= 2) <= kMaxSuggestedWorldSize) {
    if (!FitsInMemory(variant)) continue;
    suggestions.push_back(
        std::format("{} ranks with that much memory each", variant.machine.world_size));
    break;
  }

  variant = job;
  const auto lengths = std::views::iota(1, static_cast<int>(job.segment_count));
  const auto fits_with_length = [&](int length) {
    variant.segment_count = length;
    return FitsInMemory(variant);
  };
  const int64_t max_length =
      std::ranges::partition_point(lengths, fits_with_length) - lengths.begin();
  if (max_length > 0)
    suggestions.push_back("stages of up to " + FormatCount(max_length, "segment"));

  for (const ModelAlternative& alternative : alternatives) {
    variant = job;
    variant.footprint = alternative.footprint;
    variant.config.model.tuning.kind = alternative.tuning_kind;
    const bool is_frozen = alternative.tuning_kind != TuningKind::kFull;
    std::string text = alternative.settings;
    if (is_frozen && job.config.model.pretrained.empty())
      text += " with a model.pretrained of this shape";
    if (!(is_frozen && job.config.dist.shard_weights == true) && FitsInMemory(variant)) {
      suggestions.push_back(text);
    } else if (!fits_on_auto && FitsInMemory(ResetSettingsToAuto(variant))) {
      suggestions.push_back(std::format("{}, and {}", text, kAutoSettings));
    }
  }
  if (suggestions.empty()) suggestions.emplace_back("a smaller model or model.segment");
  return suggestions;
}

[[noreturn]] void ThrowOutOfMemoryError(std::string_view subject, double required_bytes,
                                        const MachineProfile& machine,
                                        const std::vector<std::string>& suggestions) {
  throw UserError(
      "{} needs {:.2f} GiB on a rank, which has {:.2f} GiB (dist.memory_gib). What would fit:\n  "
      "{}",
      subject, required_bytes / 0x1p30, machine.memory_bytes / 0x1p30,
      JoinStrings(suggestions, "\n  "));
}

}  // namespace

void RequireTrainingFits(const Config& config, const ModelFootprint& footprint,
                         const MachineProfile& machine,
                         std::span<const ModelAlternative> alternatives) {
  for (int64_t stage = 0; stage < config.stage_count(); ++stage) {
    const StageJob job{config, footprint, machine, stage};
    if (FitsInMemory(job)) continue;
    ThrowOutOfMemoryError("the stage of " + FormatCount(job.segment_count, "segment"),
                          EstimateMinJobBytes(job), machine, ListSuggestions(job, alternatives));
  }
}

void RequireInferenceFits(const ModelFootprint& footprint, const MachineProfile& machine,
                          std::span<const ModelAlternative> alternatives) {
  const auto count_bytes = [](const ModelFootprint& model) {
    return model.inference_weight_bytes + GetEvalSampleBytes(model);
  };
  if (count_bytes(footprint) <= machine.memory_bytes) return;
  std::vector<std::string> suggestions;
  for (const ModelAlternative& alternative : alternatives) {
    if (count_bytes(alternative.footprint) <= machine.memory_bytes)
      suggestions.push_back(alternative.settings);
  }
  if (footprint.state_bytes > 0 &&
      count_bytes(footprint) - 3 * footprint.state_bytes < machine.memory_bytes) {
    suggestions.push_back(std::format(
        "a smaller model.memory, for CAMELoT its slots or layers: a sample's memory takes {:.1f} "
        "GiB and is held up to three times",
        footprint.state_bytes / 0x1p30));
  }
  suggestions.push_back(std::format("{:.0f} GiB for each rank, since each holds all the weights",
                                    std::ceil(count_bytes(footprint) / 0x1p30)));
  ThrowOutOfMemoryError("evaluating this model", count_bytes(footprint), machine, suggestions);
}

}  // namespace baton
