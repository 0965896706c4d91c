// Inference on samples of any length in constant memory: generates answers or computes losses.
//
// Segments run in chunks of 16 per rank, and only the memory state passes from chunk to chunk.
//
// Wavefront. With a layerwise memory (such as ARMT), layer l of segment s needs only layer l - 1 of
// segment s and layer l of segment s - 1. So P ranks can process ONE sample in parallel. Each takes
// consecutive segments of the chunk, runs them layer by layer, and sends a layer's state to the
// next rank as soon as that layer is done. With P = 3 ranks and L = 4 layers:
//
//                             time ->
//   rank 0, segments  0-15    layer 0   layer 1   layer 2   layer 3
//                                     \         \         \         \   state of that layer
//   rank 1, segments 16-31              layer 0   layer 1   layer 2   layer 3
//                                               \         \         \         \   (same)
//   rank 2, segments 32-47                        layer 0   layer 1   layer 2   layer 3
//
// Rank 2 then sends the state of all layers to rank 0, which starts on segment 48. Each rank is
// busy for L / (L + P - 1) of the time. A single rank can use the same independence: the (segment,
// layer) pairs with equal segment + layer form a diagonal, which it computes as one batch.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/scoring/question.h"
#include "trainer/eval/answer_decoding.h"
#include "trainer/eval/sample_result.h"
#include "trainer/plan/footprint.h"
#include "trainer/setup/model_setup.h"
#include "trainer/setup/runtime.h"
#include "trainer/step/executor.h"

namespace baton {

inline constexpr std::string_view kNonFiniteMessage = "the model's numbers didn't stay finite";

// The memory state after the first `token_count` tokens of one sample, a whole number of segments.
struct SegmentHistory {
  MemoryState state;
  int64_t token_count = 0;
};

// Collective. Returns how many ranks, from rank 0, can each read `path`: all of them, after
// verifying that they see the same content, or 1 if it is not a regular file, such as a pipe.
int CountFileReaders(const World& world, const std::string& path);

class Evaluator {
 public:
  // Receives the number of tokens that this rank has processed since the previous call.
  using ProgressCallback = std::function<void(int64_t)>;

  // `resident_bytes` is the device memory that training occupies during evaluation. It lowers the
  // automatic batch size.
  Evaluator(const Model& model, const ModelSetup& model_setup, const Runtime& runtime,
            double resident_bytes = 0);

  // Frees the memory of the CUDA graphs that evaluation has captured.
  void ClearCudaGraphs() const { executor_.ClearCudaGraphs(); }

  // The number of ranks that process one sample as a wavefront: the world size, or 1 if the memory
  // is not layerwise or the weights are sharded. Also 1 on a GPU with CUDA graphs, where captured
  // diagonals are faster.
  int pipeline_size() const {
    const bool is_faster_on_one_rank = model_.device().is_cuda() && UsesCudaGraphs(1);
    return footprint_.is_layerwise && !model_.weights().is_sharded() && !is_faster_on_one_rank
               ? world_.size()
               : 1;
  }
  // Collective. Returns pipeline_size(), or 1 if only rank 0 can read `path`.
  int GetPipelineSizeForFile(const std::string& path) const;

  // Returns true for a plain backbone without memory. Its last segment is then a window that ends
  // at the prompt's end, so that the question and the answer share a segment. It was never trained
  // across a segment boundary, and would otherwise see only the last tokens of the question.
  bool UsesSlidingWindow() const;

  // In the methods below, ranks 0 to `pipeline_size` - 1 make the call together, and rank 0 gets
  // the result. With `pipeline_size` 1, any rank may call alone, and a BatchSnapshot is kept at
  // `snapshot_path` unless that is empty.

  // Returns the continuation of each prompt, of at most `max_new_tokens[i]` tokens; for an
  // encoder, the predicted class. A non-empty `history` requires a single prompt, which follows it.
  std::vector<Completion> GenerateAnswers(std::span<const Sample> prompts,
                                          std::span<const int64_t> max_new_tokens,
                                          int pipeline_size, const ProgressCallback& on_progress,
                                          const SegmentHistory& history = {},
                                          const std::string& snapshot_path = "",
                                          const DecodingOptions& options = {}) const;
  // Processes the leading segments of `sample` that stay the same when a question is appended to
  // it. The caller passes the remaining tokens and the question to GenerateAnswers().
  SegmentHistory Prefill(Sample sample, int pipeline_size,
                         const ProgressCallback& on_progress) const;
  // Returns the sum of the losses of the sample's scored tokens.
  double ComputeLossSum(const Sample& sample, int pipeline_size,
                        const ProgressCallback& on_progress) const;

  // Returns each sample's losses by `loss_index`. With `pipeline_size` > 1, each rank
  // gets only the part from its own segments, and the caller must all-reduce them.
  std::vector<PositionLosses> ComputeSampleLosses(
      std::span<const Sample> samples, int pipeline_size, const ProgressCallback& on_progress,
      const std::string& snapshot_path = "", LossIndex loss_index = LossIndex::kPosition) const;

  const ModelSetup& model_setup() const { return model_setup_; }
  const World& world() const { return world_; }
  Segmentation segmentation() const { return model_.spec().segmentation(); }
  int64_t batch_size() const { return batch_size_; }

 private:
  // Runs the forward pass over the first `segment_count` segments of `micro_batch`, one chunk at a
  // time. If `losses` is not null, it has one element per sample, and the token losses are added to
  // it instead of to the returned loss.
  ExecutionResult ForwardSegments(std::span<const Sample> samples, const MicroBatch& micro_batch,
                                  int segment_count, int pipeline_size,
                                  const ProgressCallback& on_progress,
                                  const SegmentHistory& history = {},
                                  const std::string& snapshot_path = "",
                                  std::vector<PositionLosses>* losses = nullptr,
                                  LossIndex loss_index = LossIndex::kPosition) const;
  bool UsesCudaGraphs(int64_t sample_count) const;
  struct ForwardPlan {
    ExecutionPolicy policy;
    // Several segments run as one cell, so that their layers can fill the device.
    bool uses_strips = false;
  };
  ForwardPlan PlanForwardPass(int64_t sample_count, int pipeline_size) const;

  const Model& model_;
  const ModelSetup& model_setup_;
  SpecialTokens special_tokens_;
  const World& world_;
  ModelFootprint footprint_;
  Executor executor_;
  MachineProfile machine_;
  int64_t batch_size_;
};

}  // namespace baton
