// The fixture of the tests that run training steps on all ranks, for each device and model variant.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <tuple>

#include "tests/harness/step_runner.h"
#include "tests/support/models.h"
#include "tests/support/reference_model.h"
#include "trainer/plan/stage_estimator.h"

namespace baton::test {

inline LossAndGradients ComputeReference(const Model& model, const std::vector<Sample>& samples,
                                         int bptt) {
  const ReferenceModel reference_model(model);
  at::Tensor loss = at::zeros({}, at::kDouble);
  int64_t label_count = 0;
  for (const Sample& sample : samples) {
    loss = loss + reference_model.ComputeLoss(sample.ReadAllTokens(), sample.label_ranges(), bptt);
    label_count += sample.label_count();
  }
  (loss / label_count).backward();
  LossAndGradients result{loss.item<double>() / label_count};
  for (const Parameter& weight : model.weights().parameters()) {
    if (weight.grad.defined())
      result.gradients[weight.name] = reference_model.GetGradient(weight.name);
  }
  return result;
}

class StepTest : public testing::TestWithParam<std::tuple<std::string, std::string>>,
                 public StepRunner {
 protected:
  void SetUp() override {
    if (std::get<0>(GetParam()) == "cuda" && !at::hasCUDA()) GTEST_SKIP() << "no CUDA device";
    runtime_ = &GetRuntime(std::get<0>(GetParam()));
    ResetModel(at::kDouble);
  }

  // Labels two ranges in segment 1, of which one ends in segment 2, and the last 2 tokens. Of 7
  // segments on 3 ranks, the middle rank then has no label.
  static void MarkTurns(Sample& sample) {
    sample.set_label_count(0);
    sample.AddLabelRange({kSegmentLength + 2, kSegmentLength + 3});
    sample.AddLabelRange({2 * kSegmentLength, 2 * kSegmentLength + 2});
    sample.AddLabelRange({sample.size() - 2, sample.size()});
  }

  // The answers have unequal lengths, one crosses a segment boundary, and sample 4 has a label at
  // every token. Sample 6 is like a chat: see MarkTurns().
  static std::vector<Sample> MakeBatch(const std::vector<int>& segment_counts) {
    const bool is_encoder = std::get<1>(GetParam()).starts_with("bert");
    std::vector<Sample> samples;
    for (const int segment_count : segment_counts) {
      const int64_t i = std::ssize(samples);
      const int64_t input_count = segment_count * kSegmentLength - i * 3 % kSegmentLength;
      samples.emplace_back(MakeRandomTokens(i, input_count + 1),
                           is_encoder ? 1
                           : i == 4   ? input_count
                                      : std::min(input_count, 1 + i % 4));
      if (i == 6 && !is_encoder) MarkTurns(samples.back());
    }
    return samples;
  }

  void ResetModel(at::ScalarType type, double dropout = 0, WeightSharding sharding = {}) {
    SetModel(MakeSmallModel(std::get<1>(GetParam()), runtime_->device(), type, sharding));
    dropout_ = dropout;
  }

  // Returns ComputeReference() of mixed_batch_, which all tests of a variant share.
  const LossAndGradients& GetMixedBatchReference(int bptt) const {
    static std::map<std::pair<std::string, int>, LossAndGradients> references;
    const std::string& variant = std::get<1>(GetParam());
    const auto [entry, is_new] = references.try_emplace({variant, bptt});
    if (is_new) entry->second = ComputeReference(*MakeSmallModel(variant), mixed_batch_, bptt);
    return entry->second;
  }

  // Only CAMELoT synchronizes with the device, so every other memory must be capturable.
  bool IsCapturable() const {
    const bool is_capturable = ShouldUseCudaGraphs(
        {.cuda_graphs = true}, ComputeFootprint(model_->spec(), Precision::kBf16),
        runtime_->hardware().is_gpu, /*sample_count=*/1);
    EXPECT_EQ(is_capturable, model_->spec().memory.kind != "camelot");
    return is_capturable;
  }

  const std::vector<Sample> mixed_batch_ = MakeBatch({7, 1, 3, 5, 4, 2, 7});
  const ParallelLayout longest_pipeline_{world_.size(), 2, false};
};

}  // namespace baton::test
