#include "trainer/sweep/stage_signature.h"

#include <format>

#include "base/digest.h"
#include "trainer/store/resume.h"

namespace baton {

std::vector<StageSignature> ComputeTrainingSignatures(const Config& config,
                                                      const TrainingContext& context,
                                                      const std::optional<BranchSource>& source) {
  std::string history;  // Everything that precedes the next stage.
  int64_t inherited_count = 0;
  // Whether a branch continues depends on its later stages too.
  if (source && source->IsContinuedBy(config)) {
    const TrainingProgress& progress = source->progress.value();
    std::vector<ConfigDifference> changes = CompareConfigs(source->config, config);
    std::erase_if(changes, [](const ConfigDifference& change) {
      return change.key == "model.segment" && change.after == "auto";
    });
    const bool keeps_scores = CanKeepValidationScores(changes, progress.stage);
    history = std::format("continues {} {}\n", keeps_scores, IsPromoted(config, progress));
    inherited_count = progress.stage + (keeps_scores && IsStageFinalized(config, progress) ? 1 : 0);
  }
  std::vector<StageSignature> signatures;
  for (int64_t stage = 0; const auto& values : ListEffectiveValues(config, context)) {
    for (const auto& [key, value] : values) history += std::format("{}={:?}\n", key, value);
    const std::string start = Digest().Update(history).FinalizeHex();
    const std::string end = std::format("{} {}", start, GetPromotionThreshold(config, stage));
    signatures.push_back({start, end, stage < inherited_count});
    history = std::format("{} {}\n", end, config.curriculum.give_up_below[stage++]);
  }
  return signatures;
}

}  // namespace baton
