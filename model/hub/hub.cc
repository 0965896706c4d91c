#include "model/hub/hub.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <format>

#include "base/error.h"
#include "base/strings.h"
#include "model/formats/header_json.h"
#include "model/formats/readers.h"
#include "model/hub/hub_repository.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

bool IsValidNamePart(std::string_view part) {
  constexpr size_t kMaxLength = 96;
  const auto is_word_character = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && part.size() <= kMaxLength && is_word_character(part.front()) &&
         std::ranges::all_of(part,
                             [&](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

// Returns true for "name" or "owner/name".
bool IsHubName(std::string_view name) {
  const size_t slash = name.find('/');
  return IsValidNamePart(name.substr(0, slash)) && IsValidNamePart(name.substr(slash + 1));
}

[[noreturn]] void ThrowMissingFile(std::string_view description) {
  if (IsHubOffline())
    throw UserError("HF_HUB_OFFLINE is set, and the cache has no {} for it", description);
  throw UserError("the hub has no {} for it", description);
}

void FetchRequiredFile(HubRepository& repository, const std::string& file) {
  if (!repository.FetchFile(file)) ThrowMissingFile(file);
}

// Returns the name of the fetched weight file or index. A cached format takes precedence over a
// preferred one that would need a request.
std::string FetchWeightFile(HubRepository& repository) {
  for (const std::string_view file : kWeightFileNames) {
    if (repository.IsCached(std::string(file)) && repository.FetchFile(std::string(file)))
      return std::string(file);
  }
  for (const std::string_view file : kWeightFileNames) {
    if (repository.FetchFile(std::string(file))) return std::string(file);
  }
  ThrowMissingFile(std::format("weights ({})", JoinStrings(kWeightFileNames, ", ")));
}

// Fetches the config and tokenizer files, and the weights for ModelFiles::kAll. Returns the
// snapshot directory.
fs::path FetchFiles(HubRepository& repository, ModelFiles requested_files) {
  constexpr const char* kChatTemplateFile = "chat_template.jinja";
  constexpr std::array kCommonFiles = {"tokenizer.json", "tokenizer_config.json",
                                       "generation_config.json"};
  // Python looks these up only where it needs them, so its cache may not record their absence.
  constexpr std::array kRareFiles = {"special_tokens_map.json", "added_tokens.json",
                                     kChatTemplateFile, kPeftConfigFile};
  FetchRequiredFile(repository, "config.json");
  const bool are_common_files_resolved = std::ranges::all_of(kCommonFiles, [&](const char* file) {
    return repository.IsCached(file) || repository.IsKnownAbsent(file);
  });
  for (const char* file : kRareFiles) {
    if (!are_common_files_resolved || repository.IsCached(file)) repository.FetchFile(file);
  }
  for (const char* file : kCommonFiles) repository.FetchFile(file);
  if (requested_files == ModelFiles::kChatTemplate) repository.FetchFile(kChatTemplateFile);
  if (requested_files == ModelFiles::kAll) {
    const std::string weight_file = FetchWeightFile(repository);
    if (weight_file.ends_with(kWeightIndexSuffix)) {
      for (const auto& index_entry :
           ReadWeightIndex(repository.GetSnapshotDirectory() / weight_file)) {
        FetchRequiredFile(repository, index_entry.first);
      }
    }
  }
  return repository.GetSnapshotDirectory();
}

fs::path FindOnHub(const std::string& name, ModelFiles requested_files,
                   const DownloadProgress& progress, bool verify_cached) try {
  HubRepository repository(name, progress, verify_cached);
  return FetchFiles(repository, requested_files);
} catch (const UserError& error) {
  throw UserError("there is no directory '{}', and as a hub name: {}", name, error.what());
} catch (const fs::filesystem_error& error) {
  throw UserError("cannot keep {} in the cache: {}: {}; set HF_HOME to another directory", name,
                  error.path1().string(), error.code().message());
}

}  // namespace

fs::path FindModel(const std::string& name, ModelFiles requested_files,
                   const DownloadProgress& progress) {
  std::error_code ignored_error;
  if (fs::is_directory(name, ignored_error)) return name;
  if (fs::exists(name, ignored_error))
    throw UserError("{} is a file; give the model's directory", name);
  if (!IsHubName(name)) {
    throw UserError("there is no directory '{}', and it isn't a hub name such as owner/model",
                    name);
  }
  return FindOnHub(name, requested_files, progress, /*verify_cached=*/false);
}

fs::path FetchModel(const std::string& name, const DownloadProgress& progress) {
  if (fs::exists(name) || !IsHubName(name))
    throw UserError("'{}' isn't a hub name such as owner/model, or a file here has that name",
                    name);
  return FindOnHub(name, ModelFiles::kAll, progress, /*verify_cached=*/true);
}

fs::path FetchDataset(const std::string& name,
                      const std::function<void(std::vector<std::string>&)>& filter_files,
                      const DownloadProgress& progress) try {
  if (!IsHubName(name)) throw UserError("it isn't a hub name such as owner/name");
  HubRepository repository("datasets/" + name, progress, /*verify_cached=*/true);
  std::vector<std::string> files = repository.ListFiles();
  std::ranges::sort(files);
  filter_files(files);
  for (const std::string& file : files) FetchRequiredFile(repository, file);
  return repository.GetSnapshotDirectory();
} catch (const UserError& error) {
  throw UserError("the data set {}: {}", name, error.what());
}

}  // namespace baton
