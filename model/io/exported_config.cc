#include "model/io/exported_config.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "model/formats/json_file.h"
#include "model/io/remote_code.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr int64_t kFormatVersion = 1;
// Tools such as lm-evaluation-harness truncate an input to max_position_embeddings.
constexpr int64_t kUnlimitedPositionCount = 1 << 30;

json MakeBackboneConfig(const Architecture& architecture, std::string_view dtype) {
  json config = json::parse(architecture.config_json);
  config.erase("baton");
  // transformers rounds weights to the type that either key names.
  config.update({{"dtype", dtype}, {"torch_dtype", dtype}});
  if (architecture.head_kind() == HeadKind::kClassifier) {
    config.update({{"architectures", {GetClassifierClassName(architecture)}},
                   {"id2label", {}},
                   {"label2id", {}}});
    config.erase("num_labels");
    for (int id = 0; const std::string& name : architecture.class_names) {
      config["id2label"][std::to_string(id)] = name;
      config["label2id"][name] = id++;
    }
    return config;
  }
  json eos_ids = json::array({architecture.eos_id});
  for (const int64_t id : architecture.eos_ids) {
    if (id != architecture.eos_id) eos_ids.push_back(id);
  }
  config["eos_token_id"] = eos_ids.size() == 1 ? eos_ids[0] : eos_ids;
  if (architecture.bos_id >= 0) config["bos_token_id"] = architecture.bos_id;
  config.emplace("bos_token_id", architecture.eos_id);
  return config;
}

// Returns the keys of a config.json that selects BatonForCausalLM.
json MakeRemoteCodeConfig(const ExportedModel& model) {
  return {{"architectures", {"BatonForCausalLM"}},
          {"auto_map",
           {{"AutoConfig", "configuration_baton.BatonConfig"},
            {"AutoModelForCausalLM", "modeling_baton.BatonForCausalLM"}}},
          {"dtype", model.dtype},
          {"gen_token_id", model.gen_token.value_or(-1)},
          {"hidden_size", model.backbone.hidden_size},
          {"max_position_embeddings", kUnlimitedPositionCount},
          {"num_attention_heads", model.backbone.head_count},
          {"num_hidden_layers", model.backbone.layer_count},
          {"tie_word_embeddings", model.backbone.has_tied_head},
          {"transformers_weights", "load-with-trust_remote_code-or-baton-import.safetensors"},
          {"vocab_size", model.backbone.vocab_size}};
}

json MakeExportedConfig(const ExportedModel& model) {
  json section = {{"format_version", kFormatVersion}, {"settings", model.settings}};
  if (model.is_chat_model) section["is_chat_model"] = true;
  json config = MakeBackboneConfig(model.backbone, model.dtype);
  if (model.transformers_class != TransformersClass::kBackbone) {
    section["architecture"] = json::parse(SerializeArchitecture(model.backbone));
    section["architecture"].erase("config_json");
    section["backbone_config"] = std::move(config);
    // The Auto classes reject the model_type. A class such as GPT2LMHeadModel only warns of it, but
    // fails on a weight file that does not exist.
    config = {{"model_type", "baton"},
              {"transformers_weights", "read-this-model-with-baton-import.safetensors"}};
  }
  if (model.transformers_class == TransformersClass::kRemoteCode) {
    section["module"] = MakeModuleOptions(model.backbone, model.memory, model.segment_length);
    config.update(MakeRemoteCodeConfig(model));
  }
  config["baton"] = std::move(section);
  return config;
}

json MakeGenerationConfig(const ExportedModel& model) {
  json config = {{"eos_token_id", model.stop_tokens}, {"pad_token_id", model.backbone.eos_id}};
  if (model.backbone.bos_id >= 0) config["bos_token_id"] = model.backbone.bos_id;
  for (int64_t id = model.tokenizer_vocab_size; id < model.backbone.vocab_size; ++id)
    config["suppress_tokens"].push_back(id);
  return config;
}

}  // namespace

std::vector<std::string> ListExportedTextFileNames() {
  std::vector<std::string> names = {GetTokenizerModuleFile().name};
  for (const PythonFile& file : ListModelModuleFiles()) names.emplace_back(file.name);
  names.insert(names.end(), {"tokenizer.json", "tokenizer_config.json", "generation_config.json",
                             "config.json"});
  return names;
}

void WriteExportedTextFiles(const ExportedModel& model, const std::filesystem::path& directory) {
  const auto write_file = [&](const char* name, std::string_view content) {
    WriteFileAtomically(directory / name, content);
  };
  const bool has_tokenizer_module = model.transformers_class == TransformersClass::kBackbone &&
                                    RequiresTokenizerModule(model.tokenizer_json, model.backbone);
  if (has_tokenizer_module)
    write_file(GetTokenizerModuleFile().name, GetTokenizerModuleFile().source);
  write_file("tokenizer.json", FormatExportedTokenizer(model.tokenizer_json, model.backbone));
  write_file("tokenizer_config.json",
             FormatExportedTokenizerConfig(model.tokenizer_json, model.backbone,
                                           has_tokenizer_module, model.chat_template));
  if (model.transformers_class == TransformersClass::kRemoteCode) {
    for (const PythonFile& file : ListModelModuleFiles()) write_file(file.name, file.source);
  }
  // A plain model's config.json has its stop tokens, except for the one that ends a chat's turn.
  if (model.transformers_class == TransformersClass::kRemoteCode ||
      (model.backbone.head_kind() == HeadKind::kLanguageModel && !model.chat_template.text.empty()))
    write_file("generation_config.json", MakeGenerationConfig(model).dump(2) + "\n");
  write_file("config.json", MakeExportedConfig(model).dump(2) + "\n");
}

std::optional<ExportedConfig> ReadExportedConfig(const std::filesystem::path& directory) {
  std::optional<ExportedConfig> exported;
  const char* name = exists(directory / kSettingsFileName) ? kSettingsFileName : "config.json";
  VisitOptionalJsonFile(directory / name, kMaxConfigBytes, [&](const json& config) {
    if (!config.contains("baton")) return;
    const json& section = config["baton"];
    if (section.at("format_version") != kFormatVersion) {
      throw UserError("the export has format {}, and this Baton reads format {}; use a newer one",
                      section["format_version"].dump(), kFormatVersion);
    }
    exported = {.settings = section.at("settings").get<ExportedSettings>(),
                .is_chat_model = section.value("is_chat_model", false)};
    if (config.at("model_type") != "baton") return;
    json architecture = section.at("architecture");
    architecture["config_json"] = section.at("backbone_config").dump();
    exported->architecture = ParseArchitecture(architecture.dump());
  });
  return exported;
}

}  // namespace baton
