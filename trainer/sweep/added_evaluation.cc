#include "trainer/sweep/added_evaluation.h"

#include <cerrno>
#include <cstring>

#include "base/files.h"
#include "base/strings.h"
#include "trainer/eval/eval_options.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// If `stored` is an added evaluation that differs from `request` at most in its outputs, gives
// `request` those outputs too and returns true.
bool TryMergeOutputs(const SweepManifest::Evaluation& stored, EvalRequest& request) {
  StoredOptions stored_options = stored.added_options, options = ToStoredOptions(request);
  for (const EvalOption& option : ListEvalOptions()) {
    if (option.kind != EvalOption::Kind::kOutput) continue;
    if (options.contains(option.key) || stored_options.contains(option.key))
      options[option.key] = stored_options[option.key] = {option.implied_value};
  }
  if (options != stored_options) return false;
  request = FromStoredOptions(options);
  return true;
}

fs::path GetOutputPath(const StudyTrial& trial, const std::string& name, const std::string& key) {
  return GetEvaluationDirectory(trial.directory, name) / FindEvalOption(key).implied_value;
}

}  // namespace

Evaluation AddSweepEvaluation(const fs::path& directory, const std::string& name,
                              const EvalRequest& request) {
  Evaluation evaluation{name, request, /*is_added=*/true};
  UpdateSweepManifest(directory, [&](SweepManifest& manifest) {
    std::vector<SweepManifest::Evaluation> entries = manifest.evaluations;
    auto entry = entries.end();
    for (int number = 1;; ++number) {
      if (name.empty()) {
        evaluation.name =
            DeriveEvaluationName(request) + (number > 1 ? std::format("-{}", number) : "");
      }
      entry = std::ranges::find(entries, evaluation.name, &SweepManifest::Evaluation::name);
      if (entry == entries.end() || entry->settings == FormatEvalSettings(evaluation) ||
          TryMergeOutputs(*entry, evaluation.request) || !name.empty())
        break;
    }
    if (entry == entries.end()) {
      entries.push_back(ToManifestEntry(evaluation));
    } else if (!entry->added_options.empty()) {
      *entry = ToManifestEntry(evaluation);
    } else if (entry->settings != FormatEvalSettings(evaluation)) {
      throw UserError("{} defines the evaluation {} ({}); edit it there, or give another --name",
                      manifest.file_name, name, entry->description);
    }
    manifest.SetEvaluations(entries);
  });
  return evaluation;
}

void RemoveSweepEvaluation(const fs::path& directory, const std::string& name) {
  UpdateSweepManifest(directory, [&](SweepManifest& manifest) {
    std::vector<SweepManifest::Evaluation> entries;
    std::vector<std::string> added_names;
    for (const SweepManifest::Evaluation& entry : manifest.evaluations) {
      if (!entry.added_options.empty()) added_names.push_back(entry.name);
      if (entry.name != name) entries.push_back(entry);
    }
    if (!std::ranges::contains(added_names, name)) {
      throw UserError("`baton eval` added no evaluation {} to {}; it added {}", name,
                      directory.string(),
                      added_names.empty() ? "none" : JoinStrings(added_names, ", "));
    }
    manifest.SetEvaluations(entries);
  });
}

void JoinPerSampleFiles(std::span<const StudyTrial> trials, const std::vector<std::string>& axes,
                        const std::string& name, const fs::path& path) {
  AtomicFile file(path);
  std::ofstream out(file.temporary_path(), std::ios::binary);
  for (const StudyTrial& trial : trials) {
    nlohmann::ordered_json json = {{"trial", trial.name},
                                   {"settings", nlohmann::ordered_json::object()},
                                   {"seed", trial.seed}};
    for (const auto& [axis, label] : std::views::zip(axes, trial.labels))
      json["settings"][axis] = label;
    // The lines are spliced as text, since parsing would round the numbers in a record's fields.
    const std::string line_end = "," + FormatJsonLine(json).substr(1);
    std::ifstream in = OpenFile(GetOutputPath(trial, name, "per_sample"));
    for (std::string line; std::getline(in, line);)
      out << line.substr(0, line.rfind('}')) << line_end;
  }
  out.close();
  if (!out) throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  file.Commit();
  Log("wrote {}", path.string());
}

void CopyPredictions(std::span<const StudyTrial> trials, const std::string& name,
                     const fs::path& output_directory) {
  for (const StudyTrial& trial : trials) {
    fs::copy(GetOutputPath(trial, name, "predictions"),
             output_directory / trial.directory.filename(),
             fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  }
  Log("wrote the predictions of {} in {}", FormatCount(std::ssize(trials), "trial"),
      output_directory.string());
}

}  // namespace baton
