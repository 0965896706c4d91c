#include "trainer/commands/import_authors.h"

#include <utility>

#include "trainer/config/parse.h"
#include "trainer/ui/log.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

Config MakeAuthorsConfig(const MemoryOptions& memory) {
  Config config;
  config.model.memory = memory;
  // The authors' models were trained on questions with their surrounding white space.
  config.data.trim_question = false;
  return config;
}

// Returns the directory of the backbone that the model of `armt` was built from, for the file that
// `missing_part` describes. `requested_name` is the user's model.pretrained.
fs::path FindBaseModel(const ArmtConfig& armt, const std::string& requested_name,
                       std::string_view missing_part) {
  const std::string& name = requested_name.empty() ? armt.backbone_name : requested_name;
  try {
    if (name.empty()) throw UserError("config.json has no base_model_name");
    return FindModel(name, ModelFiles::kConfigAndTokenizer);
  } catch (const UserError& error) {
    throw UserError(
        "{} has no {}, and its base model is not available; name that in model.pretrained. {}",
        armt.path.parent_path().string(), missing_part, error.what());
  }
}

}  // namespace

ModelSetup MakeSetupForArmtConfig(const fs::path& directory, const ArmtConfig& armt,
                                  const std::vector<std::string>& overrides) {
  Config config = MakeAuthorsConfig(armt.memory);
  config.model.segment = armt.segment_length;
  ApplyOverrides(config, overrides);
  if (config.model.segment != armt.segment_length) {
    throw UserError("{} has segment_size {}; leave out model.segment", armt.path.string(),
                    armt.segment_length);
  }
  const std::string requested_name = std::exchange(config.model.pretrained, directory);
  const std::string requested_tokenizer = config.data.tokenizer;
  if (!armt.has_backbone_config)
    config.model.pretrained = FindBaseModel(armt, requested_name, "base_model_config");
  if (requested_tokenizer == "auto") {
    config.data.tokenizer = fs::exists(directory / "tokenizer.json")
                                ? directory
                                : FindBaseModel(armt, requested_name, "tokenizer.json");
  }
  if (!requested_name.empty() && armt.has_backbone_config &&
      (requested_tokenizer != "auto" || config.data.tokenizer == directory)) {
    throw UserError(
        "{} has its own backbone, and the tokenizer is known; leave out model.pretrained",
        directory.string());
  }
  for (const std::string& warning : armt.warnings) {
    Log("warning: {} is from InnerLoopARMTForCausalLM, and Baton computes what the authors' "
        "current code does; {}",
        directory.string(), warning);
  }
  ModelSetup model_setup = MakeModelSetup(config);
  model_setup.config.data.tokenizer = requested_tokenizer;
  return model_setup;
}

ModelSetup MakeSetupForAuthorsWeights(const fs::path& directory, const MemoryOptions& memory,
                                      const std::vector<std::string>& overrides) {
  Config config = MakeAuthorsConfig(memory);
  const std::set<std::string> overridden_keys = ApplyOverrides(config, overrides);
  if (config.model.memory.kind == "armt" && !overridden_keys.contains("model.memory.normalize")) {
    Log("taking this for the ARMT of the paper; for the authors' later code, add "
        "model.memory.normalize=true");
  }
  if (!overridden_keys.contains("model.segment") || config.model.segment == kAuto) {
    throw UserError(
        "the weights do not record their segment length; add it, as in model.segment=512");
  }
  // Without a tokenizer_config.json, config.json and tokenizer.json in `directory` are used
  // verbatim.
  const bool uses_files_verbatim = config.model.pretrained.empty() &&
                                   config.data.tokenizer == "auto" &&
                                   !fs::exists(directory / "tokenizer_config.json");
  if (config.model.pretrained.empty()) {
    // An ARMT's config.json beside these tensor names is that of a class that Baton doesn't read.
    if (!fs::exists(directory / "config.json") || ReadArmtConfig(directory)) {
      throw UserError(
          "{} has no config.json of a backbone; name the backbone, as in model.pretrained={}",
          directory.string(), "openai-community/gpt2");
    }
    config.model.pretrained = directory;
  }
  if (uses_files_verbatim) config.data.tokenizer = directory / "tokenizer.json";
  ModelSetup model_setup = MakeModelSetup(config);
  model_setup.backbone.bos_id = -1;  // Such weights were trained on text without a BOS.
  if (uses_files_verbatim) {
    model_setup.config.data.tokenizer = "auto";
    const int64_t eos_id = ReadArchitecture(directory / "config.json").eos_id;
    if (eos_id >= 0 && eos_id < model_setup.tokenizer.vocab_size())
      model_setup.backbone.eos_id = eos_id;
  }
  return model_setup;
}

}  // namespace baton
