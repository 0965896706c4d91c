#include "trainer/commands/bench.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <print>
#include <set>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/files.h"
#include "kernels/runtime/op_profiler.h"
#include "model/flops.h"
#include "model/generate.h"
#include "model/initialize.h"
#include "trainer/eval/distributed_evaluator.h"
#include "trainer/plan/stage_estimator.h"
#include "trainer/setup/data_setup.h"
#include "trainer/step/train_step.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// The work of one step, summed over all ranks.
struct StepLoad {
  double token_count = 0;
  double flops = 0;
};

// The workload to measure. A step's number selects its samples.
struct BenchJob {
  std::function<void(int64_t step)> run_step;
  std::function<StepLoad(int64_t step)> count_load;
  std::function<void(int64_t step)> prepare_input = [](int64_t) {};  // Only the data loading.
  std::function<int64_t()> count_graph_captures = [] { return 0; };  // So far, on this rank.
};

// `bptt_window` is in segments, or 0 if there is no backward pass.
StepLoad CountSampleLoad(const std::vector<Sample>& samples, const Model& model,
                         int64_t bptt_window, bool freezes_backbone = false) {
  const int64_t segment_length = model.spec().segment_length;
  StepLoad load;
  for (const Sample& sample : samples) {
    const int64_t token_count = CountInputTokens(sample);
    // A prompt needs the logits of its last token.
    const std::vector<TokenRange> label_ranges =
        sample.label_count() > 0 ? sample.label_ranges()
                                 : std::vector<TokenRange>{{token_count, token_count + 1}};
    const auto count_labels = [&](int64_t begin, int64_t end) {
      int64_t count = 0;
      for (const TokenRange& range : label_ranges)
        count +=
            std::max<int64_t>(std::min(range.end - 1, end) - std::max(range.begin - 1, begin), 0);
      return count;
    };
    // Each window from the first with a label has a backward pass.
    const int64_t loss_segment_count =
        CountSegments(sample, segment_length) - (label_ranges[0].begin - 1) / segment_length;
    const int64_t trained_segment_count =
        bptt_window > 0 ? CeilDivide(loss_segment_count, bptt_window) * bptt_window : 0;
    load.token_count += token_count;
    load.flops += CountModelFlops(model.spec(), model.memory_spec(), token_count, count_labels,
                                  trained_segment_count, freezes_backbone);
  }
  return load;
}

// Like MakeModelSetup(), but also allows LoRA or adapters on a backbone with random weights, which
// is as fast as a pretrained one.
ModelSetup MakeBenchSetup(const Config& config) {
  if (!config.model.pretrained.empty()) return MakeModelSetup(config);
  Config untuned_config = config;
  untuned_config.model.tuning = {};
  ModelSetup model_setup = MakeModelSetup(untuned_config);
  model_setup.config.model.tuning = config.model.tuning;
  return model_setup;
}

// Like SetInitialWeights(), but draws a random backbone on the model's device. Training draws it on
// one CPU thread, to be independent of the device, which takes seconds per billion weights.
void SetBenchWeights(const Config& config, Model& model) {
  if (!config.model.pretrained.empty()) {
    SetInitialWeights(config, model);
    return;
  }
  const at::NoGradGuard no_grad;
  at::manual_seed(config.seed);
  std::set<std::string> drawn_names;
  for (const WeightSpec& spec : model.weight_specs()) {
    if (spec.init != WeightSpec::Init::kNormal) continue;
    model.weights().SetWeight(*model.weights().FindParameter(spec.name),
                              at::empty(spec.shape, model.device()).normal_(0, spec.stddev));
    drawn_names.insert(spec.name);
  }
  InitializeWeights(model, config.seed, drawn_names);
}

// Returns this rank's FLOP/s in a large square GEMM, the best of several runs.
double MeasurePeakFlops(const Runtime& runtime) {
  const at::NoGradGuard no_grad;
  const int64_t size = runtime.device().is_cuda() ? 8192 : 2048;
  ParameterStore store({{"weight", {size, size}}}, runtime.device(), runtime.compute_type(),
                       /*is_trainable=*/false);
  const Parameter& weight = store.parameters()[0];
  weight.master.uniform_(-1, 1);
  store.RefreshComputeCopies();
  const at::Tensor x = weight.compute.clone();
  double min_seconds = INFINITY;
  runtime.world().Barrier();
  for (int round = 0; round < 8; ++round) {
    runtime.Synchronize();
    const Stopwatch stopwatch;
    ApplyLinear(x, weight, nullptr, nullptr);
    runtime.Synchronize();
    min_seconds = std::min(min_seconds, stopwatch.seconds());
  }
  return 2.0 * size * size * size / min_seconds;
}

// Runs one step and returns each op's fraction of its time on this rank, largest first.
Json ProfileStep(const BenchJob& job, int64_t step, const Runtime& runtime) {
  const OpProfiler profiler(runtime.device());
  const Stopwatch stopwatch;
  job.run_step(step);
  const double total_seconds = stopwatch.seconds();
  std::vector<std::pair<double, std::string>> ops;
  for (const auto& [name, seconds] : profiler.seconds_by_op())
    ops.emplace_back(seconds / total_seconds, name);
  std::ranges::sort(ops, std::greater());
  Json fractions;
  double remaining_fraction = 1;
  for (const auto& [fraction, name] : ops) {
    if (fraction < 0.003) break;
    fractions[name] = fraction;
    remaining_fraction -= fraction;
  }
  fractions["other"] = remaining_fraction;
  return fractions;
}

// Collective. Runs step 0, which prefetches the samples of step 1. On a GPU, steps from
// `first_unused_step` precede it until no rank captures new CUDA graphs: each shape is captured
// when it first occurs, and with mixed lengths new shapes occur for tens of steps.
void RunWarmup(const BenchJob& job, int64_t first_unused_step, const Runtime& runtime) {
  constexpr int kMaxStepCount = 60;
  constexpr int kStableStepCount = 3;
  for (int index = 0, stable_count = 0;
       runtime.device().is_cuda() && stable_count < kStableStepCount && index + 1 < kMaxStepCount;
       ++index) {
    const int64_t capture_count = job.count_graph_captures();
    job.run_step(first_unused_step + index);
    const bool has_captured =
        runtime.world().AllReduceAny(job.count_graph_captures() != capture_count);
    stable_count = has_captured ? 0 : stable_count + 1;
  }
  job.run_step(0);
  runtime.world().Barrier();
}

// Times steps 1 to `step_count`, profiles the next, and returns the fields of `baton bench --json`.
Json MeasureJob(const BenchJob& job, int64_t step_count, const Runtime& runtime) {
  const Stopwatch warmup_stopwatch;
  RunWarmup(job, step_count + 3, runtime);  // Step step_count + 2 is that of --trace.
  const double warmup_seconds = warmup_stopwatch.seconds();
  const int64_t warmup_capture_count = job.count_graph_captures();
  const Stopwatch stopwatch;
  for (int64_t step = 1; step <= step_count; ++step) job.run_step(step);
  const double seconds = stopwatch.seconds();
  const int64_t timed_capture_count = job.count_graph_captures() - warmup_capture_count;
  Json peak_mib_by_rank;
  for (const std::string& peak_mib :
       runtime.world().AllGather(std::to_string(runtime.GetPeakMemoryBytes() >> 20)))
    peak_mib_by_rank.push_back(std::stoll(peak_mib));
  const Json ops = ProfileStep(job, step_count + 1, runtime);

  const Stopwatch prepare_stopwatch;
  for (int64_t step = 1; step <= step_count; ++step) job.prepare_input(step);
  const double sample_seconds = prepare_stopwatch.seconds();
  StepLoad load;
  for (int64_t step = 1; step <= step_count; ++step) {
    const StepLoad step_load = job.count_load(step);
    load = {load.token_count + step_load.token_count, load.flops + step_load.flops};
  }
  const double peak_flops = runtime.world().AllReduceSum({MeasurePeakFlops(runtime)})[0];
  return {{"hardware", runtime.hardware_description()},
          {"precision", GetEnumName(runtime.precision())},
          {"tokens_per_s", load.token_count / seconds},
          {"step_s", seconds / step_count},
          {"warmup_s", warmup_seconds},
          {"timed_graph_captures", timed_capture_count},
          {"peak_mib", *std::max_element(peak_mib_by_rank.begin(), peak_mib_by_rank.end())},
          {"gflop_per_s", load.flops / seconds / 1e9},
          {"peak_gflop_per_s", peak_flops / 1e9},
          {"share_of_peak", load.flops / seconds / peak_flops},
          {"samples_share", sample_seconds / seconds},
          {"ops", ops}};
}

Json BenchTraining(const ModelSetup& model_setup, const Runtime& runtime,
                   const BenchRequest& request) {
  const ResolvedConfig resolved_config = ResolveConfig(model_setup, runtime);
  TrainStep train_step(model_setup, runtime, resolved_config);
  SetBenchWeights(model_setup.config, train_step.model());
  // update_count stays 0, so the learning rate stays low however long the warm-up takes.
  const auto make_progress = [&](int64_t step) {
    return TrainingProgress{.step = step,
                            .stage = model_setup.config.stage_count() - 1,
                            .resolved_config = resolved_config};
  };
  const int64_t bptt_window =
      GetEffectiveBptt(model_setup.config,
                       ComputeFootprint(model_setup.spec(), runtime.precision()),
                       model_setup.config.stage_count() - 1)
          .value_or(model_setup.config.curriculum.segments.values.back());
  const BenchJob job{.run_step =
                         [&](int64_t step) {
                           TrainingProgress progress = make_progress(step);
                           train_step.Run(progress);
                         },
                     .count_load =
                         [&](int64_t step) {
                           return CountSampleLoad(
                               train_step.MakeSamples(make_progress(step)), train_step.model(),
                               bptt_window, model_setup.config.train.freeze_backbone.values.back());
                         },
                     .prepare_input =
                         [&](int64_t step) {
                           const RankWorkload workload =
                               train_step.MakeWorkload(make_progress(step));
                           for (const Action& action : workload.actions) {
                             const bool is_forward = action.kind <= ActionKind::kRecomputeNoGrad;
                             if (is_forward) workload.read_segments(action.cell);
                           }
                         },
                     .count_graph_captures = [&] { return train_step.graph_capture_count(); }};
  Json results = MeasureJob(job, request.step_count, runtime);
  results["layout"] = DescribeLayout(resolved_config.layouts.back()) +
                      (resolved_config.is_optimizer_sharded ? ", shared optimizer" : "") +
                      (resolved_config.are_weights_sharded ? ", sharded weights" : "");
  if (request.trace_path.empty()) return results;

  const World& world = runtime.world();
  TrainingProgress progress = make_progress(request.step_count + 2);
  world.Barrier();  // Aligns the ranks' timelines.
  Trace trace(runtime.device());
  train_step.Run(progress, &trace);
  const std::string json = trace.ToJson(world);
  if (world.rank() == 0) WriteFileAtomically(request.trace_path, json);
  return results;
}

Json BenchEvaluation(const ModelSetup& model_setup, const Runtime& runtime, int64_t step_count) {
  const Config& config = model_setup.config;
  Model model(runtime.RequireInferenceMemory(model_setup.spec(), model_setup.config),
              runtime.device(), runtime.compute_type(), /*is_trainable=*/false);
  runtime.ApplyPrecision(model.weights());
  SetBenchWeights(config, model);
  runtime.WarnAboutSlowAttention(model_setup.backbone.head_dim, /*dropout_rate=*/0);
  const TrainingData data = OpenTrainingData(model_setup, runtime.world());
  const Evaluator evaluator(model, model_setup, runtime);
  const auto make_question = [&](int64_t step, int64_t index) {
    return data.MakeValidationQuestion(GetStageShape(config, config.stage_count() - 1),
                                       config.data.tasks[0].name,
                                       step * config.train.batch + index);
  };
  const auto make_prompts = [&](int64_t step) {
    std::vector<Sample> samples(config.train.batch);
    for (int64_t i = 0; i < config.train.batch; ++i) samples[i] = make_question(step, i).prompt;
    return samples;
  };
  const auto run_step = [&](int64_t step) {
    DistributedEvaluator{evaluator}.EvaluateSamples(
        DistributedEvaluator::ListSampleIds(1, config.train.batch),
        [&](int64_t, int64_t index) { return make_question(step, index); });
  };
  const auto prepare_input = [&](int64_t step) {
    for (const Sample& prompt : make_prompts(step)) prompt.ReadAllTokens();
  };
  const auto count_load = [&](int64_t step) {
    return CountSampleLoad(make_prompts(step), model, /*bptt_window=*/0);
  };
  return MeasureJob({run_step, count_load, prepare_input}, step_count, runtime);
}

// Times the decoding of `baton ask`, without an EOS token. Only the new tokens count as tokens.
Json BenchGeneration(const ModelSetup& model_setup, const Runtime& runtime, int64_t step_count) {
  const Config& config = model_setup.config;
  if (runtime.world().size() > 1)
    throw UserError("--job generate runs on one rank, not on {}", runtime.world().size());
  if (model_setup.backbone.head_kind() == HeadKind::kClassifier)
    throw UserError("--job generate requires a decoder, but the model is {}",
                    model_setup.backbone.family);
  Model model(runtime.RequireInferenceMemory(model_setup.spec(), model_setup.config),
              runtime.device(), runtime.compute_type(), /*is_trainable=*/false);
  runtime.ApplyPrecision(model.weights());
  SetBenchWeights(config, model);
  runtime.WarnAboutSlowAttention(model_setup.backbone.head_dim, /*dropout_rate=*/0);

  const at::NoGradGuard no_grad;
  const int64_t batch_size = config.train.batch;
  const int64_t vocab_size = model_setup.backbone.vocab_size;
  const int64_t prompt_length = std::max<int64_t>(config.segment_length() / 2, 1);
  const int64_t new_token_count = config.eval.max_answer.value_or(prompt_length);
  TokenIds prompt(prompt_length);
  for (int64_t i = 0; i < prompt_length; ++i) prompt[i] = static_cast<int32_t>(i % vocab_size);
  const auto is_complete = [&](int64_t, const TokenIds& answer) {
    return std::ssize(answer) == new_token_count;
  };
  const auto run_step = [&](int64_t) {
    for (const TokenIds& answer :
         GenerateTokens(model, model.AppendInitialState({}, batch_size, model.all_layers()),
                        std::vector<PartialSegment>(batch_size, {prompt}), /*eos_id=*/-1,
                        vocab_size, is_complete)) {
      if (answer.back() == kNonFiniteToken)
        throw UserError("decoding stopped at token {}, because {}", answer.size(),
                        kNonFiniteMessage);
    }
  };
  // The last new token is never an input.
  const double flops_per_sample =
      CountModelFlops(model.spec(), model.memory_spec(), prompt_length + new_token_count - 1,
                      new_token_count, /*trained_segment_count=*/0);
  const auto count_load = [&](int64_t) {
    return StepLoad{1.0 * batch_size * new_token_count, batch_size * flops_per_sample};
  };
  return MeasureJob({run_step, count_load}, step_count, runtime);
}

Json RunBenchJob(const ModelSetup& model_setup, const Runtime& runtime,
                 const BenchRequest& request) {
  switch (request.job) {
    case BenchJobKind::kTrain:
      return BenchTraining(model_setup, runtime, request);
    case BenchJobKind::kEval:
      return BenchEvaluation(model_setup, runtime, request.step_count);
    case BenchJobKind::kGenerate:
      return BenchGeneration(model_setup, runtime, request.step_count);
  }
  std::unreachable();
}

std::string FormatResultTable(const Json& results) {
  const auto get_number = [&](const char* key) { return results[key].get<double>(); };
  std::string table = std::format(
      "{} in {}{}\n{:.0f} text tokens/s, {:.3f} s a step, {:.0f} MiB at most\n"
      "{:.0f} GFLOP/s of needed products: {:.0f}% of the measured peak of {:.0f}\n"
      "making samples takes {:.2f}% of a step\n\n",
      results["hardware"].get<std::string>(), results["precision"].get<std::string>(),
      results.contains("layout") ? "; " + results["layout"].get<std::string>() : "",
      get_number("tokens_per_s"), get_number("step_s"), get_number("peak_mib"),
      get_number("gflop_per_s"), 100 * get_number("share_of_peak"), get_number("peak_gflop_per_s"),
      100 * get_number("samples_share"));
  for (const auto& op : results["ops"].items()) {
    table += std::format("{:5.1f}%  {}\n", 100 * op.value().get<double>(), op.key());
  }
  return table;
}

// The trace is written last, so an unwritable `path` must be reported before the benchmark runs.
void CheckTracePath(const std::filesystem::path& path) {
  if (std::filesystem::exists(path) && !std::filesystem::is_regular_file(path))
    throw UserError("--trace: {} exists and is not a regular file", path.string());
  const AtomicFile probe(path);
  if (!std::ofstream(probe.temporary_path()))
    throw UserError("--trace: cannot write {}: {}", path.string(), std::strerror(errno));
}

}  // namespace

void RunBenchCommand(const World& world, const Config& config, const BenchRequest& request) {
  if (!request.trace_path.empty() && request.job != BenchJobKind::kTrain)
    throw UserError("--trace requires the train job");
  if (!request.trace_path.empty() && world.rank() == 0) CheckTracePath(request.trace_path);
  const Runtime runtime(world, config);
  const Json results = RunBenchJob(MakeBenchSetup(config), runtime, request);
  if (world.rank() == 0)
    std::print("{}", request.print_json ? FormatJsonLine(results) : FormatResultTable(results));
}

}  // namespace baton
