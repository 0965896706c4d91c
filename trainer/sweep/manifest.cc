#include "trainer/sweep/manifest.h"

#include <format>
#include <random>
#include <thread>
#include <utility>

#include "base/files.h"
#include "base/json/fields.h"
#include "base/paths.h"
#include "base/strings.h"
#include "trainer/store/run_lock.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"

namespace baton {

template <>
constexpr auto kJsonFields<SweepManifest::Entry> =
    std::tuple(JsonField("folder", &SweepManifest::Entry::directory),
               JsonField("labels", &SweepManifest::Entry::labels));

template <>
constexpr auto kJsonFields<SweepManifest::Evaluation> =
    std::tuple(JsonField("name", &SweepManifest::Evaluation::name),
               JsonField("description", &SweepManifest::Evaluation::description),
               JsonField("conditions", &SweepManifest::Evaluation::conditions),
               JsonField("test_split", &SweepManifest::Evaluation::uses_test_split),
               JsonField("settings", &SweepManifest::Evaluation::settings),
               JsonField("added_options", &SweepManifest::Evaluation::added_options));

template <>
constexpr auto kJsonFields<SweepManifest> = std::tuple(
    JsonField("version", &SweepManifest::version), JsonField("file", &SweepManifest::file_name),
    JsonField("axes", &SweepManifest::axes), JsonField("trials", &SweepManifest::trials),
    JsonField("from", &SweepManifest::source_digest),
    JsonField("weights_only", &SweepManifest::starts_own_curriculum),
    JsonField("evaluations", &SweepManifest::evaluations));

namespace {

namespace fs = std::filesystem;

// Converts a manifest without a version. It has one evaluation, and a flag for each later version,
// which is false if the sweep has that version's defaults.
void MigrateManifest(nlohmann::ordered_json& json) {
  int version = std::to_underlying(SweepVersion::kFirst);
  for (const char* flag : {"former_defaults", "legacy_lora_targets", "legacy_memory_defaults",
                           "legacy_joined_documents"}) {
    if (json.value(flag, true)) break;
    ++version;
  }
  json["version"] = version;
  json.emplace("file", "");
  json["from"] = "";
  json["weights_only"] = false;
  const std::string settings = json.at("evaluated");
  EvalRequest request;
  request.held_out = !settings.ends_with("false");
  json["evaluations"] = std::vector<SweepManifest::Evaluation>{
      {"", json.at("title"), DescribeTestConditions(request), !request.held_out, settings}};
}

// Before the manifest `next` replaces `previous`: throws UserError if another sweep file would drop
// existing trials, and backs up table.csv if it would lose results.
void ProtectPreviousResults(const fs::path& directory, const SweepManifest& previous,
                            const SweepManifest& next) {
  const auto dropped_count =
      std::ranges::count_if(previous.trials, [&](const SweepManifest::Entry& trial) {
        return !std::ranges::contains(next.trials, trial.directory,
                                      &SweepManifest::Entry::directory) &&
               fs::exists(directory / trial.directory);
      });
  if (dropped_count > 0 && !previous.file_name.empty() && previous.file_name != next.file_name) {
    throw UserError("{} holds the sweep of {}, and {} lacks {} of its trials; give another --out",
                    directory.string(), previous.file_name, next.file_name, dropped_count);
  }
  const auto is_kept = [&](const SweepManifest::Evaluation& evaluation) {
    return std::ranges::contains(next.evaluations, evaluation.settings,
                                 &SweepManifest::Evaluation::settings);
  };
  if (dropped_count == 0 && std::ranges::all_of(previous.evaluations, is_kept)) return;
  const fs::path backup_path = RenameToBackup(directory / "table.csv");
  if (dropped_count > 0)
    Log("{} earlier trials are no longer part of the sweep; they stay in {}", dropped_count,
        (directory / "trials").string());
  if (!backup_path.empty()) Log("the earlier table is now {}", backup_path.string());
}

}  // namespace

void SweepManifest::SetEvaluations(std::vector<Evaluation> new_evaluations) {
  evaluations = std::move(new_evaluations);
  const auto describe = [](const Evaluation& evaluation) {
    return evaluation.name + (evaluation.name.empty() ? "" : ": ") + evaluation.description;
  };
  title = JoinStrings(evaluations | std::views::transform(describe), "; ");
  eval_settings = JoinStrings(evaluations | std::views::transform(&Evaluation::settings), "\n");
}

SweepManifest::Evaluation ToManifestEntry(const Evaluation& evaluation) {
  const EvalRequest& request = evaluation.request;
  return {.name = evaluation.name,
          .description = DescribeEvaluation(request),
          .conditions = DescribeTestConditions(request),
          .uses_test_split = GeneratesSamples(request) && !request.held_out,
          .settings = FormatEvalSettings(evaluation),
          .added_options = evaluation.is_added ? ToStoredOptions(request) : StoredOptions()};
}

std::string FormatEvalSettings(const SweepSpec& spec) {
  return MakeSweepManifest({.spec = spec}).eval_settings;
}

void AppendAddedEvaluations(const SweepManifest& manifest, SweepSpec& spec) {
  for (const SweepManifest::Evaluation& stored : manifest.evaluations) {
    if (stored.added_options.empty() ||
        std::ranges::contains(spec.evaluations, stored.name, &Evaluation::name))
      continue;
    spec.evaluations.push_back({ParseEvaluationName(stored.name),
                                FromStoredOptions(stored.added_options), /*is_added=*/true});
  }
}

bool IsSweepDirectory(const fs::path& directory) {
  std::error_code ignored_error;
  return fs::exists(directory / "sweep.json", ignored_error);
}

SweepManifest ReadSweepManifest(const fs::path& directory) {
  const std::string path = directory / "sweep.json";
  try {
    nlohmann::ordered_json json = ReadJsonFile(path);
    if (!json.contains("version")) MigrateManifest(json);
    if (json.at("version").get<SweepVersion>() > SweepVersion::kCurrent)
      throw UserError("a later release of Baton wrote {}; use that release", path);
    auto manifest = json.get<SweepManifest>();
    manifest.SetEvaluations(manifest.evaluations);
    return manifest;
  } catch (const nlohmann::json::exception& error) {
    throw UserError("{} is not a valid sweep file: {}", path, error.what());
  }
}

SweepManifest MakeSweepManifest(const TrialSet& trial_set) {
  SweepManifest manifest{.file_name = trial_set.file_name, .version = trial_set.version};
  manifest.SetEvaluations(std::ranges::to<std::vector>(trial_set.spec.evaluations |
                                                       std::views::transform(ToManifestEntry)));
  if (trial_set.source) {
    manifest.source_digest = trial_set.source->weights_digest;
    manifest.starts_own_curriculum = trial_set.source->starts_own_curriculum;
  }
  for (const SweepAxis& axis : trial_set.spec.axes) manifest.axes.push_back(axis.name);
  for (const Trial& trial : trial_set.trials) {
    if (trial.shared_stage_count == 0) manifest.trials.push_back({trial.directory, trial.labels});
  }
  return manifest;
}

void UpdateSweepManifest(const fs::path& directory,
                         const std::function<void(SweepManifest&)>& update) {
  // The lock has its own directory: a training run would hold that of `directory` for hours.
  std::unique_ptr<RunLock> lock;
  while (!(lock = RunLock::TryAcquire(directory / ".manifest-lock")))
    std::this_thread::sleep_for(std::chrono::milliseconds(20 + std::random_device()() % 200));
  const SweepManifest previous =
      IsSweepDirectory(directory) ? ReadSweepManifest(directory) : SweepManifest();
  SweepManifest next = previous;
  update(next);
  if (!previous.evaluations.empty()) ProtectPreviousResults(directory, previous, next);
  WriteFileAtomically(directory / "sweep.json", FormatJsonLine(next));
}

void WriteSweepManifest(const fs::path& directory, const TrialSet& trial_set) {
  for (const char* name : {"table.csv", "metrics.jsonl"}) {
    if (fs::exists(directory / name) && !IsSweepDirectory(directory))
      throw UserError("{} is not a sweep directory, but contains a {}; use another directory",
                      directory.string(), name);
  }
  CreateDirectories(directory);
  UpdateSweepManifest(directory, [&](SweepManifest& manifest) {
    // Another job may have added or removed an evaluation since `trial_set` was built.
    TrialSet current = trial_set;
    std::erase_if(current.spec.evaluations, std::mem_fn(&Evaluation::is_added));
    AppendAddedEvaluations(manifest, current.spec);
    manifest = MakeSweepManifest(current);
  });
}

}  // namespace baton
