#include "trainer/commands/data.h"

#include <format>
#include <print>

#include "base/files.h"
#include "base/staged_files.h"
#include "base/strings.h"
#include "base/text_bytes.h"
#include "data/formats/unicode.h"
#include "data/length.h"
#include "trainer/config/parse.h"
#include "trainer/eval/evaluate.h"
#include "trainer/setup/curriculum.h"
#include "trainer/setup/data_setup.h"
#include "trainer/step/workload.h"
#include "trainer/store/trained_model.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// In tokens; close to the largest record that the file reader accepts.
constexpr int64_t kMaxExportLength = 200'000'000;
// In a sample with more segments, inner segments without a fact or label are omitted.
constexpr int64_t kMaxUnabridgedSegmentCount = 40;

ModelSetup LoadRequestedSetup(const DataRequest& request) {
  return LoadModelSetup(
      request.model, GetConfigOverrides({.overrides = request.overrides, .tasks = request.tasks}));
}

// Decodes `sample` segment by segment, with facts in [[ ]] and scored tokens in {{ }}.
std::string AnnotateSample(const Sample& sample, const ModelSetup& model_setup) {
  const Segmentation segmentation = model_setup.spec().segmentation();
  const int64_t segment_count = CountSegments(sample, segmentation.segment_length);
  std::multimap<int64_t, std::string> markers;
  for (const auto& [begin, end] : sample.fact_ranges())
    markers.insert({{begin, "[["}, {end, "]]"}});
  for (const auto& [begin, end] : sample.label_ranges())
    markers.insert({{begin, "{{"}, {end, "}}"}});
  const bool ends_with_label =
      sample.label_count() > 0 && sample.label_ranges().back().end == sample.size();

  std::string text;
  for (int64_t segment_index = 0, omitted_count = 0; segment_index < segment_count;
       ++segment_index) {
    const bool is_last = segment_index + 1 == segment_count;
    auto [begin, end] = GetSegmentTokenRange(sample, segment_index, segmentation);
    if (is_last) end = sample.size();
    const bool has_marker = markers.lower_bound(begin) != markers.lower_bound(end);
    if (segment_count > kMaxUnabridgedSegmentCount && !has_marker && segment_index > 0 &&
        segment_index + 2 < segment_count) {
      ++omitted_count;
      continue;
    }
    if (omitted_count > 0)
      text += std::format("... {} segments left out\n", std::exchange(omitted_count, 0));
    std::vector<int32_t> token_ids(end - begin);
    sample.Read(begin, token_ids);
    std::string segment_text;
    for (int64_t offset = begin; const int32_t token_id : token_ids) {
      for (auto [marker, markers_end] = markers.equal_range(offset); marker != markers_end;
           ++marker)
        segment_text += marker->second;
      const bool is_class_label = ++offset == sample.size() && sample.label_count() > 0 &&
                                  model_setup.backbone.head_kind() == HeadKind::kClassifier;
      segment_text += is_class_label ? model_setup.backbone.class_names[token_id]
                                     : model_setup.tokenizer.DecodeContinuation({&token_id, 1});
      if (!model_setup.tokenizer.is_decodable()) segment_text += ' ';
    }
    text += std::format("--- segment {} of {}\n{}{}\n", segment_index + 1, segment_count,
                        RemoveControlCharacters(ReplaceInvalidUtf8(segment_text)),
                        is_last && ends_with_label ? "}}" : "");
  }
  return std::format(
      "{} tokens, {} of them scored; facts are in [[ ]], scored tokens in {{{{ }}}}\n{}",
      sample.size(), sample.label_count(), text);
}

// Writes the first `sample_count` test samples of `task` at `length` to `path`, as JSON lines.
void ExportFile(const TestData& data, const ModelSetup& model_setup, const std::string& task,
                const SampleLength& length, int64_t sample_count, const fs::path& path) {
  AtomicFile file(path);
  std::ofstream stream(file.temporary_path(), std::ios::binary);
  const auto progress = MakeProgressCallback("writing " + path.filename().string(), sample_count);
  const int64_t bos_count = model_setup.GetSpecialTokens().bos ? 1 : 0;
  for (int64_t sample_index = 0; sample_index < sample_count && stream; ++sample_index) {
    const Question question =
        data.MakeQuestion(task, length, model_setup.config.segment_length(), sample_index);
    std::vector<int32_t> context(question.context_length - bos_count);
    question.prompt.Read(bos_count, context);
    stream << FormatJsonLine({{"input", model_setup.tokenizer.Decode(context)},
                              {"question", question.text},
                              {"target", question.target}});
    progress(1);
  }
  stream.close();
  if (!stream) throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  file.Commit();
}

}  // namespace

void PrintSample(const World& world, const DataRequest& request) {
  const ModelSetup model_setup = LoadRequestedSetup(request);
  const Config& config = model_setup.config;
  Sample sample;
  if (request.lengths.empty()) {
    CheckStageCounts(config);
    if (request.stage_number > config.stage_count())
      throw UserError("there are only {} stages", config.stage_count());
    StageSampling stage = GetStageShape(
        config, (request.stage_number > 0 ? request.stage_number : config.stage_count()) - 1);
    if (!request.tasks.empty()) stage.tasks.clear();
    const TrainingData data = OpenUncheckedTrainingData(model_setup, world);
    for (const std::string& note : data.notes()) LogLine(note);
    if (std::ranges::none_of(data.GetTaskEligibility(stage), &TaskEligibility::is_active))
      data.ValidateStages({stage});
    sample = data.MakeTrainingSample(stage, config.seed, 0, request.sample_index);
  } else {
    const std::string& task = config.data.tasks[0].name;
    const SampleLength length = ParseSampleLength(request.lengths);
    const TestData data = OpenTestData(model_setup, DatasetMode::kTest, world);
    for (const std::string& note : data.notes()) LogLine(note);
    if (data.GetCoverage(task, length, config.segment_length()).fitting_count == 0)
      throw UserError("{} has no sample of length {}", task, request.lengths);
    Question question =
        data.MakeQuestion(task, length, config.segment_length(), request.sample_index);
    if (!HasLoss(question)) {
      question.labels =
          !question.target_tokens.empty()
              ? question.target_tokens
              : model_setup.GetSpecialTokens().EncodeAnswer(question.target, model_setup.tokenizer);
      if (question.fixed_decode_tokens > 0 &&
          model_setup.backbone.head_kind() == HeadKind::kLanguageModel)
        question.labels.pop_back();
    }
    sample = MakeLabeledSample(question);
  }
  if (world.rank() == 0) std::print("{}", AnnotateSample(sample, model_setup));
}

void ExportSamples(const World& world, const DataRequest& request) {
  const std::vector<SampleLength> lengths = ParseSampleLengths(request.lengths);
  const ModelSetup model_setup = LoadRequestedSetup(request);
  const int64_t segment_length = model_setup.config.segment_length();
  if (!model_setup.tokenizer.is_decodable())
    throw UserError("WordPiece loses a text's spacing; export with a decoder's tokenizer");
  std::vector<std::pair<std::string, SampleLength>> tasks_and_lengths;
  std::vector<std::string> file_names;
  for (const SampleLength& length : lengths) {
    if (length.ToTokens(segment_length) > kMaxExportLength)
      throw UserError("a file's contexts have at most {} tokens", FormatLength(kMaxExportLength));
    for (const WeightedTask& task : model_setup.config.data.tasks) {
      if (!IsStoryTask(task.name))
        throw UserError("{} is not a story task, so it has no BABILong format", task.name);
      tasks_and_lengths.emplace_back(task.name, length);
      file_names.push_back(std::format("{}-{}.jsonl", task.name, FormatLength(length)));
    }
  }
  const TestData data = OpenTestData(model_setup, DatasetMode::kTest, world);
  for (const auto& [task, length] : tasks_and_lengths) {
    if (data.GetCoverage(task, length, segment_length).fitting_count == 0)
      throw UserError("no story of {} fits {}", task, FormatLength(length));
  }
  for (const std::string& note : data.notes()) LogLine(note);
  StagedFiles files(request.output_directory, file_names);
  if (world.rank() == 0) files.Prepare(/*requires_empty=*/false);
  world.Barrier();
  for (size_t file_index = world.rank(); file_index < tasks_and_lengths.size();
       file_index += world.size()) {
    const auto& [task, length] = tasks_and_lengths[file_index];
    // At length 0 there is no noise, so a repeated story would be an identical sample.
    const int64_t sample_count =
        length.count == 0 ? std::min(request.sample_count, data.GetCoverage(task, 0).fitting_count)
                          : request.sample_count;
    ExportFile(data, model_setup, task, length, sample_count,
               files.GetStagedPath(file_names[file_index]));
  }
  world.Barrier();
  if (world.rank() == 0) files.Commit();
  Log("wrote {} in {}", FormatCount(std::ssize(file_names), "file"), request.output_directory);
}

}  // namespace baton
