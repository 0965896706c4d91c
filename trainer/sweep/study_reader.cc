// The functions of study.h that read a sweep directory.
#include "base/strings.h"
#include "trainer/sweep/study.h"

namespace baton {
namespace {

// Returns N from a directory name such as "trials/LABELS-seedN-HASH".
std::optional<int64_t> ParseTrialSeed(std::string_view name) {
  constexpr std::string_view kPrefix = "seed";
  name = name.substr(0, name.rfind('-'));
  const size_t offset = name.rfind(kPrefix);
  if (offset == std::string_view::npos) return std::nullopt;
  return ParseNumber<int64_t>(name.substr(offset + kPrefix.size()));
}

}  // namespace

std::vector<StudyTrial> ReadStudyTrials(const std::filesystem::path& directory,
                                        const SweepManifest& manifest) {
  std::vector<StudyTrial> trials;
  for (const SweepManifest::Entry& entry : manifest.trials) {
    const RunDirectory run(directory / entry.directory);
    TrialResult result = ReadTrialResult(run.root(), manifest.eval_settings);
    const RunCost cost = result.cost.parameter_count > 0 ? result.cost : ReadRunCost(run);
    trials.push_back({entry.directory, run.root(), entry.labels, ParseTrialSeed(entry.directory),
                      std::move(result), cost});
  }
  return trials;
}

Study ReadStudy(const std::filesystem::path& directory, const SweepManifest& manifest) {
  std::vector<StudyEvaluation> evaluations;
  evaluations.reserve(manifest.evaluations.size());
  for (const SweepManifest::Evaluation& evaluation : manifest.evaluations)
    evaluations.push_back({evaluation.name, evaluation.description});
  return MakeStudy(manifest.title, manifest.axes, ReadStudyTrials(directory, manifest),
                   std::move(evaluations));
}

}  // namespace baton
