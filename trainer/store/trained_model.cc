#include "trainer/store/trained_model.h"

#include <algorithm>
#include <functional>

#include "base/logging.h"
#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/config/memory_fields.h"
#include "trainer/config/parse.h"
#include "trainer/setup/chat_setup.h"
#include "trainer/setup/memory_changes.h"
#include "trainer/setup/rank_check.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/run_directory.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Returns true for a directory with a config.json, or a hub name OWNER/NAME. A mistyped path under
// an existing directory, such as runs/frist, is no hub name.
bool IsBackboneName(const fs::path& name) {
  if (fs::exists(name)) return fs::exists(name / "config.json");
  return std::distance(name.begin(), name.end()) == 2 && !fs::exists(*name.begin()) &&
         name.extension() != ".h5";
}

// Returns an empty string for a backbone.
std::string FindCheckpointPath(const std::string& name) {
  return IsBackboneName(name) ? "" : FindCheckpoint(name).string();
}

// If data.text or data.records is overridden, selects the matching task in `config`, unless
// data.tasks is overridden too or already has it.
void InferTasksFromData(const Config& stored, const std::set<std::string>& overridden_keys,
                        Config& config) {
  TaskMix implied_tasks;
  if (overridden_keys.contains("data.text") && !config.data.text_paths.empty())
    implied_tasks.push_back({"text"});
  if (overridden_keys.contains("data.records") && !config.data.records_paths.empty())
    implied_tasks.push_back({"records"});
  const auto is_configured = [&](const WeightedTask& task) {
    return HasTask(config.data.tasks, task.name);
  };
  if (!overridden_keys.contains("data.tasks") && !std::ranges::all_of(implied_tasks, is_configured))
    config.data.tasks = implied_tasks;
  CheckDataPathsAreUsed(config, &stored);
  // An older data.version is needed only to keep the split of files that the model was trained on.
  const DataOptions& data = stored.data;
  if (!overridden_keys.contains("data.version") && data.noise == kBuiltin &&
      data.text_paths.empty() && data.records_paths.empty())
    config.data.version = kDataVersion;
}

void RefuseUnusedMemoryKeys(const Config& config, const std::set<std::string>& overridden_keys) {
  const std::vector<std::string> messages = DescribeUnusedMemoryKeys(config, overridden_keys);
  if (!messages.empty()) throw UserError("{}", messages.front());
}

// Returns the setup for evaluating the pretrained backbone `name` without a checkpoint. Throws a
// UserError if `overrides` select a memory that has weights.
ModelSetup MakeBackboneSetup(const std::string& name, const std::vector<std::string>& overrides) {
  Config config;
  config.model.pretrained = name;
  config.model.memory.kind = "none";
  const std::set<std::string> overridden_keys = ApplyOverrides(config, overrides);
  RefuseUnusedMemoryKeys(config, overridden_keys);
  // Any other kind either may read these keys, or is refused below for having weights.
  const std::string& kind = config.model.memory.kind;
  for (const char* key : {"model.memory.slots", "model.memory.threshold", "model.memory.layers"}) {
    if (overridden_keys.contains(key) && (kind == "none" || kind == "xl"))
      throw UserError("{} needs model.memory.kind=camelot", key);
  }
  InferTasksFromData(Config(), overridden_keys, config);
  const bool uses_plain_prompts = config.eval.prompt != PromptStyle::kMarked;
  // In a plain prompt, only the question's leading white space separates it from the context.
  if (uses_plain_prompts && !overridden_keys.contains("data.trim_question"))
    config.data.trim_question = false;
  if (overridden_keys.contains("model.pretrained")) {
    throw UserError("{} is the backbone already; leave out model.pretrained", name);
  }
  ModelSetup model_setup = MakeModelSetup(config);
  if (!MakeMemories(model_setup.config.model.memory, model_setup.backbone,
                    model_setup.config.segment_length())
           .spec()
           .weights.empty()) {
    throw UserError(
        "{} is a bare backbone, and {} memory has weights; train it first, or use `baton import`",
        name, config.model.memory.kind);
  }
  model_setup.uses_plain_prompts = uses_plain_prompts;
  if (config.data.chat_template != "auto") model_setup.is_chat_model = true;
  return model_setup;
}

ModelSetup BlankMemoryIfRequested(ModelSetup model_setup, bool is_memory_blanked) {
  model_setup.is_memory_blanked = is_memory_blanked;
  return model_setup;
}

// Loads all weights of `model`, and returns the digest of their values in `source` and of `suffix`.
std::string LoadAndHashWeights(const WeightSource& source, const std::string& suffix,
                               Model& model) {
  Digest digest;
  // LoadWeights() reads each weight once, in declaration order.
  LoadWeights(
      [&](const WeightSpec& weight) {
        at::Tensor values = source(weight);
        UpdateWeightsDigest(values, digest);
        return values;
      },
      model);
  return digest.Update(suffix).FinalizeHex();
}

}  // namespace

ModelSetup OverrideTrainedSetup(ModelSetup model_setup, const std::vector<std::string>& overrides,
                                std::vector<ConfigDifference>& changes) {
  Config& config = model_setup.config;
  // The training machine's settings do not apply to this machine.
  config.device = kAuto;
  config.dist = {};
  const Config stored = config;
  const std::set<std::string> overridden_keys = ApplyOverrides(config, overrides);
  if (config.model.segment == kAuto) config.model.segment = stored.model.segment;
  ResetKeyLookupDefaults(stored.model.memory, overridden_keys, config.model.memory);
  changes = CompareConfigs(stored, config);
  InferTasksFromData(stored, overridden_keys, config);
  for (const ConfigDifference& difference : changes) {
    if (difference.change_policy != ChangePolicy::kModel) continue;
    throw UserError("a trained model's {} can't be changed from {} to {}", difference.key,
                    difference.before, difference.after);
  }
  RefuseUnusedMemoryKeys(config, overridden_keys);
  RefuseChangedMemoryWeights(stored.model.memory, changes, model_setup);
  // Evaluating a checkpoint as it was trained needs no template that it lacks.
  if (config.data != stored.data || config.eval.prompt == PromptStyle::kChat)
    UpdateChatTemplate(stored, model_setup);
  const bool is_text_only = stored.data.tasks.size() == 1 && HasTask(stored.data.tasks, "text");
  model_setup.uses_plain_prompts = config.eval.prompt == PromptStyle::kPlain ||
                                   (config.eval.prompt != PromptStyle::kMarked && is_text_only);
  if (model_setup.uses_plain_prompts && is_text_only &&
      !overridden_keys.contains("data.trim_question"))
    config.data.trim_question = false;
  return model_setup;
}

ModelSetup LoadModelSetup(const std::string& name, const std::vector<std::string>& overrides) {
  if (name.ends_with(".yaml") || name.ends_with(".yml") ||
      (IsOverrideArgument(name) && !fs::exists(name))) {
    const Config config = ReadConfig(name, overrides);
    Config file_config = config;
    if (fs::exists(name)) file_config = ReadBaseConfig(name, {"seed=1"});
    CheckDataPathsAreUsed(config, &file_config);
    return MakeModelSetup(config);
  }
  std::vector<ConfigDifference> changes;
  return IsBackboneName(name)
             ? MakeBackboneSetup(name, overrides)
             : OverrideTrainedSetup(Checkpoint(FindCheckpointPath(name)).ReadModelSetup(),
                                    overrides, changes);
}

TrainedModel::TrainedModel(const World& world, const std::string& name,
                           const std::vector<std::string>& overrides,
                           const ModelLoadOptions& options)
    : TrainedModel(world, name, overrides, options, OpenCheckpointOnAllRanks(world, [&] {
                     RefuseTrainingOnlyKeys(overrides);
                     return FindCheckpointPath(name);
                   })) {}

TrainedModel::TrainedModel(const World& world, const std::string& name,
                           const std::vector<std::string>& overrides,
                           const ModelLoadOptions& options,
                           const std::shared_ptr<const Checkpoint>& checkpoint)
    : run_path_(fs::is_directory(name) && !IsBackboneName(name) ? name : ""),
      model_setup_(BlankMemoryIfRequested(
          checkpoint == nullptr
              ? MakeBackboneSetup(name, overrides)
              : OverrideTrainedSetup(checkpoint->ReadModelSetup(), overrides, changes_),
          options.is_memory_blanked)),
      runtime_(world, model_setup_.config),
      model_(runtime_.RequireInferenceMemory(model_setup_.spec(), model_setup_.config),
             runtime_.device(), runtime_.compute_type(),
             /*is_trainable=*/false) {
  runtime_.ApplyPrecision(model_.weights());
  CheckRanksAgreeOnConfig(world, model_setup_.config);
  CheckRanksAgree(world, "the tokenizer", model_setup_.tokenizer.json());
  CheckRanksAgree(world, "the backbone's description",
                  SerializeArchitecture(model_setup_.backbone));
  Log("{}: {} with {} memory, in {} on {}", checkpoint == nullptr ? name : checkpoint->path(),
      model_setup_.backbone.family, model_setup_.config.model.memory.kind,
      GetEnumName(runtime_.precision()), runtime_.hardware_description());
  runtime_.WarnAboutSlowAttention(model_setup_.backbone.head_dim, /*dropout_rate=*/0);
  WeightSource source;
  if (checkpoint == nullptr) {
    const PartialWeightSource pretrained =
        OpenPretrainedWeights(model_setup_.config, model_.spec());
    if (model_setup_.backbone.head_kind() == HeadKind::kClassifier &&
        !pretrained.names.contains("classifier.weight")) {
      throw UserError("{} is an encoder without a classifier; train it first", name);
    }
    source = AddRandomWeights(pretrained, model_.weight_specs(), model_setup_.config.seed);
  } else {
    source = checkpoint->MakeSource();
    if (const std::optional<TrainingProgress> progress = checkpoint->ReadProgress()) {
      stored_config_ = checkpoint->ReadConfig();
      Log("it is from step {}, in stage {} of {}", progress->step, progress->stage + 1,
          model_setup_.config.stage_count());
    }
  }
  if (options.hashes_weights) {
    weights_digest_ = LoadAndHashWeights(
        source, options.format_digest_suffix ? options.format_digest_suffix(model_) : "", model_);
  } else {
    LoadWeights(source, model_);
  }
  CheckRanksAgreeOnWeights(world, model_);
}

const std::string& TrainedModel::weights_digest() const {
  CHECK(!weights_digest_.empty()) << "the model was loaded with hashes_weights = false";
  return weights_digest_;
}

}  // namespace baton
