// The files of an export besides its weights. Its config.json holds Baton's settings under the key
// "baton". If a standard transformers class would compute different outputs than the model,
// config.json has the model_type "baton", and the backbone's config moves under that key.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/architecture.h"
#include "model/io/exported_tokenizer.h"
#include "model/memory_options.h"

namespace baton {

// By config key, each value as it is typed on the command line.
using ExportedSettings = std::map<std::string, std::string>;

// The class with which transformers computes the model.
enum class TransformersClass {
  kBackbone,    // The backbone's own.
  kRemoteCode,  // BatonForCausalLM, from the files of remote_code.h.
  kNone,        // transformers refuses the directory.
};

struct ExportedModel {
  Architecture backbone;
  MemoryOptions memory;
  int64_t segment_length = 0;
  TransformersClass transformers_class = TransformersClass::kNone;
  std::string dtype;  // Of the weights, such as "float32".
  ExportedSettings settings;
  std::string_view tokenizer_json;
  int64_t tokenizer_vocab_size = 0;  // Higher ids are never generated.
  std::vector<int32_t> stop_tokens;  // Those that end an answer.
  std::optional<int32_t> gen_token;  // Ends a question; absent for a classifier.
  ExportedChatTemplate chat_template;
  bool is_chat_model = false;  // The weights answer in the format of chat_template.
};

// Returns the name of each file that WriteExportedTextFiles() can write, with config.json last.
std::vector<std::string> ListExportedTextFileNames();

// Writes config.json, generation_config.json, the tokenizer and the Python files that they name.
void WriteExportedTextFiles(const ExportedModel& model, const std::filesystem::path& directory);

struct ExportedConfig {
  ExportedSettings settings;
  // Absent for a transformers-compatible export; use ReadArchitecture() for that.
  std::optional<Architecture> architecture;
  bool is_chat_model = false;
};

// ReadExportedConfig() reads this file instead of config.json, if it exists (settings_file.h).
inline constexpr const char* kSettingsFileName = "baton_config.json";

// Returns nullopt if `directory` has no config.json, or one without the key "baton".
std::optional<ExportedConfig> ReadExportedConfig(const std::filesystem::path& directory);

}  // namespace baton
