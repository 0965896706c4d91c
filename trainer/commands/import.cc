#include "trainer/commands/import.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <format>
#include <utility>

#include "base/files.h"
#include "base/paths.h"
#include "kernels/runtime/platform.h"
#include "model/io/peft_adapter.h"
#include "model/io/pretrained_weights.h"
#include "model/io/settings_file.h"
#include "trainer/commands/import_authors.h"
#include "trainer/commands/peft_base.h"
#include "trainer/config/parse.h"
#include "trainer/setup/exported_settings.h"
#include "trainer/store/checkpoint.h"
#include "trainer/ui/log.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

struct ImportedModel {
  ModelSetup setup;
  PartialWeightSource weights;
};

// Builds the setup for a directory that `baton export` wrote: its settings, then `overrides`.
ModelSetup MakeSetupForExport(const fs::path& directory, const ExportedConfig& stored,
                              const std::vector<std::string>& overrides) {
  Config exported;
  ApplyExportedSettings(stored.settings, exported);
  Config config = exported;
  const std::set<std::string> overridden_keys = ApplyOverrides(config, overrides);
  for (const std::string key : {"model.pretrained", "data.tokenizer"}) {
    const bool names_base = key == "model.pretrained" && PeftAdapter::IsInDirectory(directory);
    if (overridden_keys.contains(key) && !names_base) {
      throw UserError("{} is an export with its own backbone and tokenizer; leave out {}",
                      directory.string(), key);
    }
  }
  RefuseConflictingSettings(directory, exported, config);
  config.model.pretrained = directory;
  return MakeModelSetup(config);
}

// Builds the setup for an adapter that Baton didn't export, which has no memory.
ModelSetup MakeSetupForAdapter(const fs::path& directory, const PeftAdapter& adapter,
                               const std::string& base_name,
                               const std::vector<std::string>& overrides) {
  Config config;
  config.model.memory.kind = "none";
  config.data.trim_question = false;
  ApplyOverrides(config, overrides);
  config.model.pretrained = base_name;
  const std::string requested_tokenizer = config.data.tokenizer;
  if (requested_tokenizer == "auto" && fs::exists(directory / "tokenizer.json"))
    config.data.tokenizer = directory;
  ModelSetup setup = MakeModelSetup(config);
  setup.config.data.tokenizer = requested_tokenizer;
  Architecture& backbone = setup.backbone;
  // The adapter was not trained with GEN. A chat model that was tuned only on text has chat prompts
  // in `ask`, and plain ones otherwise.
  if (backbone.head_kind() == HeadKind::kLanguageModel && config.eval.prompt == kAuto) {
    if (setup.is_chat_model && !config.explicit_keys.contains("data.tasks")) {
      setup.config.data.tasks = {{"text"}};
    } else {
      setup.config.eval.prompt = PromptStyle::kPlain;
    }
  }
  // peft stores no class names, so they are the base model's or transformers' defaults.
  const std::optional<int64_t> class_count = adapter.DetectClassCount(backbone);
  if (class_count && !backbone.has_numbered_classes) {
    backbone.has_numbered_classes = true;
    backbone.class_names.clear();
    for (int64_t id = 0; id < *class_count; ++id)
      backbone.class_names.push_back(std::format("LABEL_{}", id));
  }
  return setup;
}

// The result keeps the LoRA update apart from the frozen base model, as a LoRA run does.
ImportedModel OpenAdapter(const fs::path& directory, const std::string& requested_base,
                          const std::vector<std::string>& overrides) {
  const PeftAdapter adapter(directory);
  const PeftConfig& peft = adapter.config();
  if (requested_base.empty() && (peft.base_name.empty() || !peft.base_revision.empty())) {
    throw UserError("{} has {}; give the base model's directory in model.pretrained",
                    directory.string(),
                    peft.base_name.empty() ? "no base_model_name_or_path"
                                           : "a base model at the revision " + peft.base_revision);
  }
  const std::string& base_name = requested_base.empty() ? peft.base_name : requested_base;
  try {
    FindModel(base_name, ModelFiles::kConfigAndTokenizer);
  } catch (const UserError& error) {
    throw UserError("the base model of {} is not available; name it in model.pretrained. {}",
                    directory.string(), error.what());
  }
  const std::optional<ExportedConfig> exported = ReadExportedConfig(directory);
  const bool is_export = exported && fs::exists(directory / kSettingsFileName);
  ModelSetup setup = is_export ? MakeSetupForExport(directory, *exported, overrides)
                               : MakeSetupForAdapter(directory, adapter, base_name, overrides);
  setup.config.model.tuning = adapter.DetectTuning(setup.backbone);
  const PartialWeightSource trained = adapter.MakeSource(setup.spec());
  const PeftBase base = OpenPeftBase(base_name, setup.spec());
  if (is_export) RequireBaseDigest(base, setup.spec(), ReadBaseDigest(directory));
  setup.config.model.pretrained = base.name;

  PartialWeightSource weights = {
      trained.names, [trained, base](const WeightSpec& weight) {
        return (trained.names.contains(weight.name) ? trained : base.weights).read_weight(weight);
      }};
  weights.names.insert_range(base.weights.names);
  return {std::move(setup), std::move(weights)};
}

// `source` is `directory` or a weight file in it.
ImportedModel OpenWholeModel(const fs::path& source, const fs::path& directory,
                             const std::vector<std::string>& overrides) {
  const PretrainedWeights weights(source);
  const std::optional<ExportedConfig> exported = ReadExportedConfig(directory);
  const std::optional<MemoryOptions> stored_memory = weights.DetectMemoryOptions();
  if (!exported && !stored_memory) {
    throw UserError(
        "{} contains no RMT or ARMT memory; to train a plain backbone, name it in model.pretrained",
        source.string());
  }
  ModelSetup setup = exported ? MakeSetupForExport(directory, *exported, overrides)
                     : weights.armt_config()
                         ? MakeSetupForArmtConfig(directory, *weights.armt_config(), overrides)
                         : MakeSetupForAuthorsWeights(directory, *stored_memory, overrides);
  if (!exported) setup.is_chat_model = false;  // The authors' code trains with GEN.
  if (weights.armt_config()) RequireSameArmt(*weights.armt_config(), setup.spec());
  return {setup, weights.MakeSource(setup.spec())};
}

}  // namespace

void ImportModel(const fs::path& source, const std::vector<std::string>& overrides,
                 const fs::path& output_path) {
  ThrowIfExists(output_path);
  InitializeKernels(at::get_num_threads());  // With malloc, the streamed tensors would fragment.
  Config requested;
  const std::set<std::string> overridden_keys = ApplyOverrides(requested, overrides);
  const fs::path directory =
      fs::is_directory(source) ? fs::absolute(source) : fs::absolute(source).parent_path();
  const bool is_adapter = PeftAdapter::IsInDirectory(directory) &&
                          (fs::is_directory(source) || source.stem() == "adapter_model");
  const auto is_tuning_key = [](const std::string& key) {
    return key.starts_with("model.tuning.");
  };
  if (is_adapter ? std::ranges::any_of(overridden_keys, is_tuning_key)
                 : requested.model.tuning.kind != TuningKind::kFull)
    throw UserError("model.tuning is for training, not for an import");
  const auto [setup, weights] = is_adapter
                                    ? OpenAdapter(directory, requested.model.pretrained, overrides)
                                    : OpenWholeModel(source, directory, overrides);
  for (const WeightSpec& weight : ListWeightSpecs(setup.spec())) {
    if (weights.names.contains(weight.name)) continue;
    throw UserError("{} has no tensor for {}, which its settings imply", source.string(),
                    weight.name);
  }
  CreateDirectories(fs::absolute(output_path).parent_path());
  RemoveStaleTemporaryFiles(output_path);
  Hdf5Writer file(output_path);
  WriteModelCheckpoint(file, setup, weights.read_weight);
  ThrowIfExists(output_path);  // Another process may have created it since the first check.
  file.Commit();
  const auto& model = setup.config.model;
  const bool has_tokens = model.memory.kind == "rmt" || model.memory.kind == "armt";
  Log("wrote {}: {} with {}{} memory{}, and segments of {}", output_path.string(),
      setup.backbone.family, is_adapter ? std::format("LoRA of rank {}, ", model.tuning.rank) : "",
      model.memory.kind, has_tokens ? std::format(" of {} tokens", model.memory.token_count) : "",
      setup.config.segment_length());
}

}  // namespace baton
