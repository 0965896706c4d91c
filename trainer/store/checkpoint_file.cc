#include "trainer/store/checkpoint_file.h"

#include <algorithm>
#include <format>
#include <nlohmann/json.hpp>

#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/config/parse.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxTextBytes = 4 << 20;

// Returns `parse` applied to the text dataset `name`, and reports JSON errors as DamagedFileError.
template <typename Parse>
auto ParseTextDataset(const CheckpointFile& checkpoint, const char* name, const Parse& parse) {
  const std::string text = checkpoint.file().ReadText(name);
  const auto make_damage_error = [&](std::string_view cause) {
    return DamagedFileError("{} is damaged: /{}: {}", checkpoint.path(), name, cause);
  };
  if (text.size() > kMaxTextBytes) throw make_damage_error("it is larger than the limit of 4 MiB");
  try {
    return parse(text);
  } catch (const nlohmann::json::exception& error) {
    throw make_damage_error(error.what());
  }
}

// Lists where the backbone file of `checkpoint_path` can be. The checkpoint or its directory may be
// a symbolic link, so both the given path and its target count.
std::vector<fs::path> ListBackbonePaths(const fs::path& checkpoint_path) {
  std::vector<fs::path> paths;
  for (const fs::path& file : {fs::absolute(checkpoint_path).lexically_normal(),
                               fs::weakly_canonical(fs::absolute(checkpoint_path))}) {
    for (const fs::path& directory : {file.parent_path(), file.parent_path().parent_path()}) {
      if (!std::ranges::contains(paths, directory / kBackboneFileName))
        paths.push_back(directory / kBackboneFileName);
    }
  }
  return paths;
}

}  // namespace

std::string SerializeStoredChat(const StoredChat& chat) {
  return nlohmann::json({{"template", chat.chat_template.text},
                         {"bos_token", chat.chat_template.bos_token},
                         {"eos_token", chat.chat_template.eos_token},
                         {"is_chat_model", chat.is_chat_model}})
      .dump();
}

std::string FindBackboneFileError(const fs::path& path, const std::string& digest,
                                  bool verifies_checksums) try {
  if (!fs::exists(path)) return std::format("{} is missing", path.string());
  const Hdf5Reader file(path);
  if (file.Contains("config") || !file.Contains(kBackboneDigestName))
    return std::format("{} is not a run's frozen backbone", path.string());
  if (file.ReadText(kBackboneDigestName) != digest)
    return std::format("{} holds a different backbone", path.string());
  if (verifies_checksums) file.VerifyChecksums();
  return "";
} catch (const DamagedFileError& error) {
  return error.what();
}

CheckpointFile::CheckpointFile(const fs::path& path)
    : path_(path), file_(path), format_version_(file_.ReadAttribute("format_version")) {
  if (format_version_ == kCompleteFormatVersion) return;
  if (format_version_ != kSplitFormatVersion) {
    throw UserError("{} has format {}, and this Baton reads formats {} and {}; use a newer one",
                    path_, format_version_, kCompleteFormatVersion, kSplitFormatVersion);
  }
  backbone_digest_ = file_.ReadText(kBackboneDigestName);
  if (!file_.Contains("config")) {
    throw UserError("{} is a run's frozen backbone; name the run or one of its checkpoints", path_);
  }
}

const Hdf5Reader& CheckpointFile::GetBackboneFile() const {
  if (format_version_ == kCompleteFormatVersion) return file_;
  if (backbone_file_) return *backbone_file_;
  std::string errors;
  for (const fs::path& path : ListBackbonePaths(path_)) {
    const std::string error = FindBackboneFileError(path, backbone_digest_);
    if (error.empty()) return backbone_file_.emplace(path);
    errors += "\n  " + error;
  }
  throw UserError(
      "{} holds only the weights that were trained, and needs the {} of its run:{}\nCopy that file "
      "from the run's directory. If it is lost there, resuming the run restores it from "
      "model.pretrained.",
      path_, kBackboneFileName, errors);
}

Config CheckpointFile::ReadConfig() const {
  return ParseTextDataset(*this, "config", [&](const std::string& text) {
    return ParseStoredConfig(text, path_ + ":/config");
  });
}

Architecture CheckpointFile::ReadBackbone() const {
  return ParseTextDataset(*this, "architecture", ParseArchitecture);
}

std::optional<TrainingProgress> CheckpointFile::ReadProgress() const {
  if (!file_.Contains("progress")) return std::nullopt;
  TrainingProgress progress = ParseTextDataset(*this, "progress", ParseTrainingProgress);
  const Config config = ReadConfig();
  CheckStageCounts(config);
  const auto is_valid_layout = [](const ParallelLayout& layout) {
    return std::min({layout.pipeline_size, layout.micro_batch_size, layout.max_live_segments,
                     layout.recompute_interval, layout.strip_length}) >= 1;
  };
  if (std::min({progress.stage, progress.stage_step, progress.frozen_update_count}) < 0 ||
      progress.update_count < progress.frozen_update_count || progress.step < progress.stage_step ||
      progress.stage >= config.stage_count() ||
      std::ssize(progress.resolved_config.layouts) != config.stage_count() ||
      !std::ranges::all_of(progress.resolved_config.layouts, is_valid_layout)) {
    throw DamagedFileError("{} is damaged: its progress doesn't fit its config", path_);
  }
  return progress;
}

DocumentSet CheckpointFile::ReadTrainedDocuments() const {
  return file_.Contains("trained_documents")
             ? ParseTextDataset(*this, "trained_documents", DocumentSet::Parse)
             : DocumentSet();
}

StoredChat CheckpointFile::ReadChat() const {
  if (!file_.Contains(kChatName)) return {};
  return ParseTextDataset(*this, kChatName, [](const std::string& text) {
    const nlohmann::json chat = nlohmann::json::parse(text);
    return StoredChat{{chat.at("template"), chat.at("bos_token"), chat.at("eos_token")},
                      chat.at("is_chat_model")};
  });
}

void CheckpointFile::CopyWithConfig(Config config, bool keeps_plan,
                                    const std::filesystem::path& destination) const {
  const Config stored = ReadConfig();
  // The values that a new run takes from its backbone.
  if (config.model.segment == kAuto) config.model.segment = stored.model.segment;
  if (!config.model.pretrained.empty()) {
    if (!config.explicit_keys.contains("model.memory.rescale"))
      config.model.memory.rescales_memory = stored.model.memory.rescales_memory;
    KeepLegacyMemoryDefaults(stored, config);
  }
  TrainingProgress progress = ReadProgress().value();
  ResolvedConfig& resolved_config = progress.resolved_config;
  resolved_config.layouts.resize(config.stage_count(),
                                 ParallelLayout(resolved_config.layouts.back()));
  if (!keeps_plan) resolved_config.hardware.clear();

  Hdf5Writer copy(destination);
  copy.WriteAttribute("format_version", format_version_);
  copy.WriteAttribute("step", progress.step);
  // The original order gives the bytes that a run of `config` would have written.
  for (const Hdf5DatasetInfo& dataset : file_.ListDatasetsInWriteOrder()) {
    const std::string name = dataset.name.substr(dataset.name.starts_with('/') ? 1 : 0);
    if (name == "tokenizer" && format_version_ == kSplitFormatVersion) {
      copy.WriteCompressedText(name, file_.ReadText(name));
      continue;
    }
    if (dataset.type == "text") {
      copy.WriteText(name, name == "config"     ? ToYaml(config)
                           : name == "progress" ? ToJson(progress)
                                                : file_.ReadText(name));
      continue;
    }
    const std::vector<int64_t> shape(dataset.shape.begin(), dataset.shape.end());
    std::vector<std::byte> data(dataset.size_bytes);
    file_.ReadArray(name, shape, data.data(), dataset.GetFloatType());
    copy.WriteArray(name, shape, data.data(), dataset.GetFloatType());
  }
  copy.Commit();
}

}  // namespace baton
