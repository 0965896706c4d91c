// tests/launch/test_sweep_sharing.py checks the rules by training both configs. A rule holds only
// for the tasks and memories that it knows, so every key affects one that is added later.
#include "trainer/sweep/ignored_keys.h"

#include <algorithm>

namespace baton {
namespace {

using NameList = std::vector<std::string_view>;

// If `is_ignored`, then `keys` have no effect.
struct IgnoreRule {
  NameList keys;
  bool is_ignored;
};

std::vector<IgnoreRule> ListModelRules(const Config& config, int64_t stage) {
  const MemoryOptions& memory = config.model.memory;
  const auto has_only = [&](const NameList& kinds) {
    return std::ranges::all_of(memory.ListKinds(), [&](const std::string& kind) {
      return std::ranges::contains(kinds, kind);
    });
  };
  const auto lacks = [&](std::string_view kind) {
    return !memory.HasKind(kind) && has_only({"armt", "camelot", "gated_deltanet", "gated_rmt",
                                              "memory_transformer", "none", "rmt", "titans", "xl"});
  };
  const int64_t segment_count = config.curriculum.segments[stage];
  return {
      {{"model.tuning.rank"}, config.model.tuning.kind == TuningKind::kFull},
      {{"model.tuning.alpha"}, config.model.tuning.kind != TuningKind::kLora},
      {{"model.memory.tokens"}, has_only({"camelot", "gated_deltanet", "none", "titans", "xl"})},
      {{"model.memory.mask"}, has_only({"none"}) && !memory.has_window},
      {{"model.memory.key_width", "model.memory.normalize"}, lacks("armt")},
      {{"model.memory.rescale"}, lacks("rmt")},
      {{"model.memory.slots", "model.memory.threshold"}, lacks("camelot")},
      {{"model.memory.layers"}, has_only({"gated_rmt", "memory_transformer", "none", "rmt", "xl"})},
      {{"train.memory_lr"}, has_only({"camelot", "none", "xl"})},
      {{"train.memory_dropout"}, segment_count == 1 || (lacks("rmt") && lacks("gated_rmt"))},
      {{"train.bptt"},
       config.train.bptt.value_or(segment_count) >= segment_count ||
           (has_only({"camelot", "memory_transformer", "none", "xl"}) && !memory.has_window)}};
}

std::vector<IgnoreRule> ListDataRules(const Config& config, int64_t stage,
                                      const TrainingContext& context) {
  // "story" stands for every story task.
  const NameList known_tasks = {"story",   "copy",     "reverse",  "retrieval", "quadratic",
                                "text",    "records",  "remember", "rewrite",   "manyshot",
                                "passkey", "multikey", "variables"};
  const auto lacks_in = [&](const TaskMix& tasks, const NameList& readers) {
    return std::ranges::all_of(tasks, [&](const WeightedTask& task) {
      const std::string_view name = IsStoryTask(task.name) ? "story" : std::string_view(task.name);
      return std::ranges::contains(known_tasks, name) && !std::ranges::contains(readers, name);
    });
  };
  // A key of `data` also affects the tokenizer, so it counts even if the stage omits its task.
  const auto lacks = [&](const NameList& readers) { return lacks_in(config.data.tasks, readers); };
  const TaskMix& stage_tasks = config.curriculum.tasks[stage];
  return {
      {{"data.stories", "data.trim_question", "data.rename", "data.retellings", "data.separators"},
       lacks({"story"})},
      {{"data.margin", "data.question_first", "data.span"},
       lacks({"story", "passkey", "multikey", "variables"})},
      {{"data.noise"}, !ReadsNoise(config.data) && lacks({"text"})},
      {{"data.held_out"}, !ReadsNoise(config.data) && lacks({"text", "records"})},
      {{"data.join_documents"}, lacks({"text"})},
      {{"data.symbols"}, lacks({"copy", "reverse"})},
      {{"data.pairs"}, lacks({"retrieval", "remember", "rewrite"})},
      {{"data.key_symbols", "data.value_symbols"}, lacks({"remember", "rewrite"})},
      {{"data.haystack"}, lacks({"passkey", "multikey", "variables"})},
      {{"data.needles", "data.key_type", "data.value_type"},
       lacks({"multikey"}) && config.data.haystack != HaystackKind::kNeedles},
      {{"data.chains", "data.hops"}, lacks({"variables"})},
      {{"data.vocabulary"}, !context.IsFromScratch(config) || config.data.tokenizer != "auto"},
      {{"curriculum.decoys"}, lacks_in(stage_tasks, {"story"})},
      {{"curriculum.symbols"},
       lacks_in(stage_tasks,
                {"copy", "reverse", "retrieval", "quadratic", "remember", "rewrite"})}};
}

std::vector<IgnoreRule> ListScheduleRules(const Config& config, int64_t stage,
                                          const TrainingContext& context) {
  return {
      {{"curriculum.promote_at", "curriculum.give_up_below"}, true},
      {{"data.cache", "dist.timeout", "checkpoint.every", "checkpoint.keep", "eval.batch"}, true},
      // With chat, the run stores a chat template.
      {{"eval.prompt"}, config.eval.prompt != PromptStyle::kChat},
      {{"dist.shard_optimizer", "dist.link_gb_per_s"}, context.rank_count == 1},
      {{"curriculum.from_best", "train.restart_optimizer"}, stage == 0},
      {{"train.decay", "train.decay_to"},
       config.train.decay[stage] == 0 || config.train.decay_to == 1}};
}

}  // namespace

std::vector<std::string_view> ListIgnoredKeys(const Config& config, int64_t stage,
                                              const TrainingContext& context) {
  NameList ignored_keys;
  for (const std::vector<IgnoreRule>& rules :
       {ListModelRules(config, stage), ListDataRules(config, stage, context),
        ListScheduleRules(config, stage, context)}) {
    for (const auto& [keys, is_ignored] : rules) {
      if (is_ignored) ignored_keys.append_range(keys);
    }
  }
  return ignored_keys;
}

}  // namespace baton
