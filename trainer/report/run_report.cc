#include "trainer/report/run_report.h"

#include <format>

#include "base/error.h"
#include "data/length.h"
#include "trainer/config/parse.h"
#include "trainer/eval/conditions.h"
#include "trainer/report/run_sections.h"
#include "trainer/report/sample_section.h"
#include "trainer/setup/data_setup.h"
#include "trainer/store/run_status.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// Caps the default length of the sample whose attention is shown.
constexpr int64_t kMaxDefaultSegmentCount = 32;

// Collective. Returns the test sample that `request` selects; ReportRequest describes the defaults.
Question ChooseSample(const ModelSetup& model_setup, const ReportRequest& request,
                      const World& world) {
  ModelSetup single_task_setup = model_setup;
  const Config& config = single_task_setup.config;
  single_task_setup.config.data.tasks = {request.task.empty() ? config.data.tasks[0]
                                                              : ParseTasks(request.task)[0]};
  const std::string& task = config.data.tasks[0].name;
  const TestData data = OpenTestData(single_task_setup, DatasetMode::kTest, world);
  // Half a segment is left free, so that the question fits in the last segment.
  SampleLength length{
      .count = std::min(config.curriculum.segments.values.back(), kMaxDefaultSegmentCount) *
                   config.segment_length() -
               config.segment_length() / 2};
  if (!IsLongContextTask(task) ||
      data.GetCoverage(task, length, config.segment_length()).fitting_count == 0)
    length = {};
  if (!request.length.empty()) length = ParseSampleLength(request.length);
  if (data.GetCoverage(task, length, config.segment_length()).fitting_count == 0)
    throw UserError("{} has no sample of length {}", task, request.length);
  constexpr int64_t kMaxCandidates = 20;
  for (int64_t sample_index = 0; request.sample_index < 0 && sample_index < kMaxCandidates;
       ++sample_index) {
    Question question = data.MakeQuestion(task, length, config.segment_length(), sample_index);
    if (question.deciding_fact_index < 0) break;
    const int64_t fact_end = question.prompt.fact_ranges()[question.deciding_fact_index].end;
    if (fact_end + config.segment_length() <= question.prompt.size()) return question;
  }
  return data.MakeQuestion(task, length, config.segment_length(),
                           std::max<int64_t>(request.sample_index, 0));
}

// Collective.
bool HasCheckpoint(const World& world, const RunDirectory& run) {
  std::string damage_report;
  return world.AllReduceAny(
      world.rank() == 0 && (!run.ListCheckpoints(damage_report).empty() || !damage_report.empty()));
}

// A run's best weights, with their evaluations and a test sample.
struct LoadedRun {
  // Collective.
  LoadedRun(const World& world, const RunDirectory& run, const ReportRequest& request)
      : trained(world, run.root(), request.overrides, {.hashes_weights = world.rank() == 0}) {
    if (world.rank() == 0) evaluations = ReadEvaluations(run, trained.weights_digest());
    try {
      question = ChooseSample(trained.model_setup(), request, world);
    } catch (const UserError& error) {
      // If the data is unavailable, as for a copied run, still show the curves and stored
      // evaluations.
      if (!request.task.empty() || !request.length.empty()) throw;
      LogLine(note = std::format("There is no sample to look into: {}", error.what()));
    }
    if (world.AllReduceAny(!question) ||
        !world.AllReduceAny(world.rank() == 0 && evaluations.empty()))
      return;
    Log("these weights have no evaluation yet, so they get the default one");
    ScoreEntries& entries = evaluations[DescribeConditions(trained, {})];
    for (const ScoreEntry& entry : ScoreModel(trained, {})) entries.push_back(ToJson(entry));
  }

  TrainedModel trained;
  EntriesByConditions evaluations;  // On rank 0.
  std::optional<Question> question;
  std::string note;  // Why there is no `question`.
};

}  // namespace

EntriesByConditions LoadRunEvaluations(const World& world, const RunDirectory& run,
                                       const ReportRequest& request) {
  if (!HasCheckpoint(world, run)) return ReadEvaluations(run, /*weights_digest=*/"");
  return LoadedRun(world, run, request).evaluations;
}

Report MakeRunReport(const World& world, const RunDirectory& run, const ReportRequest& request) {
  Report report;
  std::vector<Section>& sections = report.sections;
  sections.push_back({"Status", {Preformatted{FormatRunStatus(run.root(), /*as_json=*/false)}}});
  if (world.rank() == 0)
    sections.push_back(MakeCurvesSection(ReadRunCurves(run), kMaxCurvePointCount));
  if (HasCheckpoint(world, run)) {
    const LoadedRun loaded(world, run, request);
    if (world.rank() != 0) return report;
    sections.append_range(
        MakeEvaluationSections(loaded.evaluations, loaded.trained.model_setup().config));
    sections.push_back(loaded.question ? MakeSampleSection(loaded.trained, *loaded.question)
                                       : Section{"Inside one sample", {Paragraph{loaded.note}}});
  } else {
    const EntriesByConditions evaluations = ReadEvaluations(run, /*weights_digest=*/"");
    sections[0].blocks.emplace_back(Paragraph{
        evaluations.empty()
            ? "There is no checkpoint yet."
            : "There is no checkpoint. The scores are of the weights that were evaluated last."});
    if (!evaluations.empty())
      sections.append_range(MakeEvaluationSections(evaluations, ReadConfig(run.config_path(), {})));
  }
  sections.push_back(MakeConfigSection(run));
  return report;
}

}  // namespace baton
