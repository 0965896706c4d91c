#include "trainer/sweep/existing_runs.h"

#include <format>
#include <ranges>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "trainer/config/defaults.h"
#include "trainer/config/describe.h"
#include "trainer/config/parse.h"
#include "trainer/store/run_directory.h"

namespace baton {
namespace {

// "trials/a-seed1-0123abcd" gives "trials/0123abcd".
std::string GetHashKey(const std::string& directory) {
  return directory.substr(0, directory.find('/') + 1) +
         directory.substr(directory.find_last_of("-/") + 1);
}

int64_t CountRunStages(const Trial& run) {
  return run.shared_stage_count > 0 ? run.shared_stage_count : run.config.stage_count();
}

}  // namespace

std::string ExistingRuns::NameDirectory(const std::string& prefix, const Config& config,
                                        int64_t stage_count) const {
  return prefix + Digest()
                      .Update(ComputeStageSignatures(config, context_.varied_keys)[stage_count - 1])
                      .Update(source_ ? source_->weights_digest : "")
                      .FinalizeHex()
                      .substr(0, 8);
}

std::optional<Trial> ExistingRuns::ReadRun(const std::filesystem::path& sweep_directory,
                                           const std::string& directory) const try {
  const std::string path = RunDirectory(sweep_directory / directory).config_path();
  Trial run{.directory = directory, .config = ParseStoredConfig(ReadTextFile(path, 1 << 20), path)};
  CheckStageCounts(run.config);
  if (directory.starts_with("shared/")) {
    const std::string name = std::filesystem::path(directory).filename();
    run.shared_stage_count = ParseNumber<int64_t>(name.substr(0, name.find('-'))).value_or(0);
    if (run.shared_stage_count < 1 || run.shared_stage_count > run.config.stage_count())
      return std::nullopt;
  }
  // config.yaml has the length that model.segment = auto resolved to. The name tells if it was auto.
  Config auto_config = run.config;
  auto_config.model.segment = kAuto;
  const bool was_auto = directory.ends_with(NameDirectory("-", auto_config, CountRunStages(run)));
  run.stage_signatures =
      ComputeTrainingSignatures(was_auto ? auto_config : run.config, context_, source_);
  return run;
} catch (const UserError&) {
  return std::nullopt;
}

void ExistingRuns::Scan(const std::filesystem::path& sweep_directory,
                        const std::set<std::string>& trial_directories) {
  if (sweep_directory.empty()) return;
  std::error_code ignored_error;
  for (const std::string kind : {"trials/", "shared/"}) {
    for (const auto& entry :
         std::filesystem::directory_iterator(sweep_directory / kind, ignored_error))
      directories_.insert(kind + entry.path().filename().string());
  }
  for (const std::string& directory : directories_) {
    if (trial_directories.contains(directory)) continue;
    directories_by_hash_.emplace(GetHashKey(directory), directory);
    if (std::optional<Trial> run = ReadRun(sweep_directory, directory)) {
      const std::string kind = directory.substr(0, directory.find('/') + 1);
      directories_by_hash_.emplace(NameDirectory(kind, run->config, CountRunStages(*run)), directory);
      unclaimed_runs_.emplace(directory, *std::move(run));
    }
  }
}

std::string ExistingRuns::Resolve(const std::string& directory) {
  const auto found = directories_by_hash_.find(GetHashKey(directory));
  std::string resolved =
      directories_.contains(directory) || found == directories_by_hash_.end() ? directory
                                                                              : found->second;
  std::erase_if(directories_by_hash_, [&](const auto& entry) { return entry.second == resolved; });
  unclaimed_runs_.erase(resolved);
  return resolved;
}

std::vector<Trial> ExistingRuns::ListFormerRuns() const {
  return unclaimed_runs_ | std::views::values | std::ranges::to<std::vector>();
}

}  // namespace baton
