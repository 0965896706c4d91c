#include "trainer/setup/branch_setup.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "model/memories/registry.h"
#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/inherited_keys.h"
#include "trainer/setup/chat_setup.h"
#include "trainer/setup/row_alignment.h"

namespace baton {
namespace {

BackboneShape GetBackboneShape(const Architecture& backbone) {
  return {backbone.layer_count,   backbone.hidden_size,       backbone.head_count,
          backbone.kv_head_count, backbone.intermediate_size, backbone.vocab_size};
}

// A size may be auto in one config and a number in the other, so it is compared with `backbone`.
void RefuseChangedBackbone(Config stored, const Architecture& backbone, const Config& requested) {
  stored.model.arch = backbone.family;
  stored.model.shape = GetBackboneShape(backbone);
  std::string refused_changes;
  for (const ConfigDifference& change : CompareConfigs(stored, requested)) {
    if (IsBackboneKey(change.key) && change.after != "auto")
      refused_changes += "\n  " + change.ToString();
  }
  if (refused_changes.empty()) return;
  throw UserError(
      "a branch must keep its checkpoint's backbone and tokenizer:{}\nLeave those keys out, and "
      "they take the checkpoint's values.",
      refused_changes);
}

// A config may describe the default memory, rmt, by its size alone. The kind that a branch inherits
// must not ignore that size.
void RefuseUnusedTokenCount(const Config& config, const Architecture& backbone) {
  if (config.explicit_keys.contains("model.memory.kind") ||
      !config.explicit_keys.contains("model.memory.tokens"))
    return;
  for (const auto& [kind, memory] : GetMemorySpecsByKind(config.model.memory, backbone)) {
    if (memory.token_counts.prefix + memory.token_counts.suffix > 0) return;
  }
  throw UserError(
      "model.memory.tokens is set, but the checkpoint's {0} memory has no tokens; set "
      "model.memory.kind, to {0} to keep it or to another kind such as rmt",
      config.model.memory.kind);
}

void ResizeScratchPositions(const ModelSetup& stored, ModelSetup& branch) {
  Architecture& backbone = branch.backbone;
  const auto make_architecture = [&](int64_t position_count) {
    return MakeArchitecture(backbone.family, GetBackboneShape(backbone), position_count);
  };
  ModelSpec unlimited = branch.spec();
  unlimited.backbone.max_position_count = kMaxArchitectureSize;
  const MemoryTokenCounts token_counts =
      MakeMemories(unlimited.memory, unlimited.backbone, unlimited.segment_length)
          .spec()
          .token_counts;
  const int64_t position_count =
      unlimited.segment_length + CountExtraPositions(token_counts, backbone);
  if (position_count <= backbone.max_position_count &&
      (!backbone.rotary_frequencies.empty() || HaveSameMemoryPositions(stored.spec(), unlimited)))
    return;
  backbone.config_json = make_architecture(position_count).config_json;
  backbone.max_position_count = position_count;
}

void UpdateClasses(RankActivity& activity, ModelSetup& branch) {
  Architecture& backbone = branch.backbone;
  // The classes of config.json's id2label also apply to a new run.
  if (backbone.head_kind() != HeadKind::kClassifier || backbone.has_numbered_classes) return;
  const std::vector<std::string> answers =
      CollectAnswerClasses(branch.config.data, MakePreparationOptions(&activity));
  const auto is_class = [&](const std::string& answer) {
    return std::ranges::contains(backbone.class_names, answer);
  };
  if (!std::ranges::all_of(answers, is_class)) backbone.class_names = answers;
}

}  // namespace

ModelSetup MakeBranchSetup(const ModelSetup& stored, Config config, RankActivity& activity) {
  const bool is_segment_auto = config.model.segment == kAuto;
  KeepStoredDefaults(stored.config, Continuation::kBranch, config);
  RefuseChangedBackbone(stored.config, stored.backbone, config);
  RefuseUnusedTokenCount(config, stored.backbone);
  ModelSetup branch = stored;
  branch.config = config;
  if (config.model.pretrained.empty()) {
    ResizeScratchPositions(stored, branch);
  } else if (is_segment_auto) {
    branch.config.model.segment =
        FitSegmentLength(config, branch.backbone, config.segment_length());
  }
  UpdateClasses(activity, branch);
  UpdateChatTemplate(stored.config, branch);
  return branch;
}

}  // namespace baton
