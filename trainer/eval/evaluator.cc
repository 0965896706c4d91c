#include "trainer/eval/evaluator.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/file_memo.h"
#include "base/logging.h"
#include "model/wavefront/diagonals.h"
#include "trainer/eval/batch_snapshot.h"
#include "trainer/plan/planner.h"
#include "trainer/setup/rank_check.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// The number of segments that each rank processes in one call of the executor.
constexpr int kSegmentsPerChunk = 16;

// Returns one micro-batch of all `samples`, aligned at their last segments.
MicroBatch MakeMicroBatch(std::span<const Sample> samples, int64_t segment_length) {
  std::vector<int> sample_indices(samples.size());
  std::iota(sample_indices.begin(), sample_indices.end(), 0);
  return MakeAlignedMicroBatch(samples, sample_indices, segment_length);
}

}  // namespace

int CountFileReaders(const World& world, const std::string& path) {
  // Standard input can be a regular file on rank 0 while it is empty on the other ranks.
  if (world.size() == 1 || world.AllReduceAny(!std::filesystem::is_regular_file(path))) return 1;
  CheckRanksAgree(world, path, HashFile(path));
  return world.size();
}

Evaluator::Evaluator(const Model& model, const ModelSetup& model_setup, const Runtime& runtime,
                     double resident_bytes)
    : model_(model),
      model_setup_(model_setup),
      special_tokens_(model_setup.GetSpecialTokens()),
      world_(runtime.world()),
      footprint_(ComputeFootprint(model.spec(), runtime.precision(), runtime.hardware().is_gpu)),
      executor_(model, runtime.transport(), world_.activity()),
      machine_(MakeMachineProfile(model_setup.config, runtime.hardware(), footprint_.is_bf16)),
      batch_size_(ChooseEvalBatchSize(model_setup.config, footprint_, machine_, resident_bytes)) {}

bool Evaluator::UsesCudaGraphs(int64_t sample_count) const {
  return !model_.weights().is_sharded() &&
         ShouldUseCudaGraphs(model_setup_.config, footprint_, model_.device().is_cuda(),
                             sample_count);
}

Evaluator::ForwardPlan Evaluator::PlanForwardPass(int64_t sample_count, int pipeline_size) const {
  // Up to this row count, one layer's GEMMs don't fill the device.
  const int64_t max_row_count = model_.device().is_cuda() ? 4500 : 256;
  // All layers have temporaries at once, and streams also keep each segment's hidden states.
  const bool batches_diagonals = !model_.weights().is_sharded() && SupportsDiagonals(model_);
  const bool uses_graphs = UsesCudaGraphs(sample_count);
  const double strip_bytes =
      sample_count * footprint_.layer_count *
      (footprint_.scratch_bytes +
       (batches_diagonals ? 0 : kSegmentsPerChunk * footprint_.hidden_bytes));
  const bool uses_strips = pipeline_size == 1 && footprint_.is_layerwise &&
                           (batches_diagonals || uses_graphs) &&
                           sample_count * footprint_.row_count <= max_row_count &&
                           strip_bytes <= machine_.memory_bytes / 16;
  ExecutionPolicy policy{.batches_diagonals = uses_strips && batches_diagonals};
  if (uses_graphs)
    policy.cuda_graphs = {.shared_pool_bytes =
                              std::llround(sample_count * footprint_.scratch_bytes)};
  return {policy, uses_strips};
}

ExecutionResult Evaluator::ForwardSegments(std::span<const Sample> samples,
                                           const MicroBatch& micro_batch, int segment_count,
                                           int pipeline_size, const ProgressCallback& on_progress,
                                           const SegmentHistory& history,
                                           const std::string& snapshot_path,
                                           std::vector<PositionLosses>* losses,
                                           LossIndex loss_index) const {
  const int rank = pipeline_size > 1 ? world_.rank() : 0;
  const auto [policy, uses_strips] = PlanForwardPass(std::ssize(samples), pipeline_size);
  const WorkloadOptions options{.segmentation = model_.spec().segmentation(),
                                .layer_count = footprint_.layer_count,
                                .layout = {.pipeline_size = pipeline_size,
                                           .strip_length = uses_strips ? kSegmentsPerChunk : 1}};
  ExecutionResult total{at::zeros({}, at::TensorOptions(at::kDouble).device(model_.device())),
                        history.state};
  std::vector<PositionLosses> no_losses;
  std::vector<PositionLosses>& sample_losses = losses != nullptr ? *losses : no_losses;
  const auto add_losses = [&](const Segment& segment, std::span<const double> values) {
    auto value = values.begin();
    auto label = segment.labels.begin();
    for (int row = 0; const Segment::Chunk& chunk : segment.chunks) {
      PositionLosses& sample_total = sample_losses[micro_batch.sample_indices[row++]];
      const int64_t segment_index = chunk.token_offset / model_.spec().segment_length;
      for (int64_t position = chunk.token_count - chunk.scored_count; position < chunk.token_count;
           ++position) {
        if (*label++ == kNoLabel) continue;
        sample_total.Add(loss_index == LossIndex::kSegment ? segment_index : position, *value++);
      }
    }
  };
  BatchSnapshot snapshot(pipeline_size == 1 ? snapshot_path : "");
  int first_segment_index = 0;
  if (auto saved = snapshot.Load(model_); saved && saved->losses.size() == sample_losses.size()) {
    first_segment_index = saved->next_segment_index;
    total.state = std::move(saved->state);
    sample_losses = std::move(saved->losses);
    Log("resuming {} questions after segment {} of {}", samples.size(), first_segment_index,
        micro_batch.segment_count());
    if (on_progress)
      on_progress(first_segment_index * model_.spec().segment_length * std::ssize(samples));
  }
  for (int begin = first_segment_index, end = first_segment_index; begin < segment_count;
       begin = end) {
    const bool is_stop_requested = world_.activity().is_stop_requested();
    if (pipeline_size > 1 ? world_.AllReduceAny(is_stop_requested) : is_stop_requested)
      throw StopRequestedError();
    end = std::min(segment_count, begin + kSegmentsPerChunk * pipeline_size);
    VLOG(2) << "evaluating segments [" << begin << ", " << end << ") of " << segment_count
            << ": batch_size=" << samples.size() << " pipeline_size=" << pipeline_size;
    RankWorkload workload =
        MakeForwardWorkload(samples, micro_batch, begin, end, options, history.token_count, rank);
    workload.policy = policy;
    if (losses != nullptr) workload.on_token_losses = add_losses;
    const ExecutionResult result = executor_.Run(workload, total.state);
    total.loss += result.loss;
    if (end < micro_batch.segment_count()) {
      // The chunk's last rank has the state, and rank 0 starts the next chunk.
      total.state = executor_.TransferState(result.state, micro_batch.CountActiveSamples(end - 1),
                                            workload.partition.rank_count - 1, 0, rank);
      snapshot.SaveIfDue(end, total.state, sample_losses);
    }
    if (on_progress) on_progress(workload.token_count / pipeline_size);
  }
  return total;
}

double Evaluator::ComputeLossSum(const Sample& sample, int pipeline_size,
                                 const ProgressCallback& on_progress) const {
  const MicroBatch micro_batch = MakeMicroBatch({&sample, 1}, model_.spec().segment_length);
  const auto loss = ForwardSegments({&sample, 1}, micro_batch, micro_batch.segment_count(),
                                    pipeline_size, on_progress)
                        .loss.item<double>();
  return pipeline_size > 1 ? world_.AllReduceSum({loss})[0] : loss;
}

int Evaluator::GetPipelineSizeForFile(const std::string& path) const {
  return pipeline_size() > 1 ? CountFileReaders(world_, path) : 1;
}

bool Evaluator::UsesSlidingWindow() const {
  return special_tokens_.is_plain() && model_.memory_spec().weights.empty() &&
         model_.memory_spec().token_counts.context == 0;
}

SegmentHistory Evaluator::Prefill(Sample sample, int pipeline_size,
                                  const ProgressCallback& on_progress) const {
  // An encoder's segment boundaries are measured from the end of the question, so none is known
  // yet.
  if (model_.spec().backbone.segment_framing() == SegmentFraming::kClsSep) return {};
  sample.set_label_count(0);
  const MicroBatch micro_batch = MakeMicroBatch({&sample, 1}, model_.spec().segment_length);
  const int segment_count =
      std::max(micro_batch.segment_count() - (UsesSlidingWindow() ? 2 : 1), 0);
  return {
      ForwardSegments({&sample, 1}, micro_batch, segment_count, pipeline_size, on_progress).state,
      segment_count * model_.spec().segment_length};
}

std::vector<Completion> Evaluator::GenerateAnswers(
    std::span<const Sample> prompts, std::span<const int64_t> max_new_tokens, int pipeline_size,
    const ProgressCallback& on_progress, const SegmentHistory& history,
    const std::string& snapshot_path, const DecodingOptions& options) const {
  const at::NoGradGuard no_grad;
  const int64_t segment_length = model_.spec().segment_length;
  const MicroBatch batch = MakeMicroBatch(prompts, segment_length);
  const int last_segment_index = batch.segment_count() - 1;
  const MemoryState state = ForwardSegments(prompts, batch, last_segment_index, pipeline_size,
                                            on_progress, history, snapshot_path)
                                .state;
  if (pipeline_size > 1 && world_.rank() > 0) return {};
  const Segment segment = ReadSegment(prompts, batch, last_segment_index,
                                      model_.spec().segmentation(), 0, history.token_count);
  std::vector<PartialSegment> last_segments;
  std::vector<int64_t> row_token_limits;
  DecodingOptions row_options = options;
  for (size_t row = 0; const Segment::Chunk& chunk : segment.chunks) {
    const int sample_index = batch.sample_indices[row];
    if (!options.targets.empty()) row_options.targets[row] = options.targets[sample_index];
    ++row;
    const Sample& prompt = prompts[sample_index];
    int64_t token_count = chunk.token_count;
    if (UsesSlidingWindow()) {
      // Reserve positions for the answer, whose last token is never an input.
      const int64_t reserved_count = std::min(max_new_tokens[sample_index] - 1, segment_length / 2);
      token_count = std::min(prompt.size(), segment_length - reserved_count);
      // The state has only whole segments, so a memory that recalls them would miss dropped tokens.
      if (model_.memory_spec().computes_attention)
        token_count = std::max(token_count, chunk.token_count);
    }
    TokenIds tokens(token_count);
    prompt.Read(prompt.size() - token_count, tokens);
    last_segments.push_back({tokens, chunk.token_offset});
    row_token_limits.push_back(max_new_tokens[sample_index]);
  }
  // Prompts of a single segment have no state yet.
  const MemoryState full_state =
      model_.AppendInitialState(state, segment.new_sample_count, model_.all_layers());
  std::vector<Completion> row_completions =
      DecodeAnswers(model_, full_state, last_segments, row_token_limits, model_setup_.tokenizer,
                    special_tokens_, row_options);
  if (on_progress) on_progress(std::ssize(segment.tokens));
  std::vector<Completion> completions(prompts.size());
  for (size_t row = 0; row < row_completions.size(); ++row)
    completions[batch.sample_indices[row]] = std::move(row_completions[row]);
  return completions;
}

std::vector<PositionLosses> Evaluator::ComputeSampleLosses(std::span<const Sample> samples,
                                                           int pipeline_size,
                                                           const ProgressCallback& on_progress,
                                                           const std::string& snapshot_path,
                                                           LossIndex loss_index) const {
  const MicroBatch batch = MakeMicroBatch(samples, model_.spec().segment_length);
  std::vector<PositionLosses> totals(samples.size());
  ForwardSegments(samples, batch, batch.segment_count(), pipeline_size, on_progress, {},
                  snapshot_path, &totals, loss_index);
  return totals;
}

}  // namespace baton
