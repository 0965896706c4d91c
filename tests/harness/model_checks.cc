// The checks of memory_test.h that need only the model.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/generate.h"
#include "tests/harness/memory_test.h"
#include "tests/harness/segment_chain.h"
#include "tests/harness/step_runner.h"

namespace baton::test {
namespace {

constexpr double kRoundingTolerance = 1e-10;

// Returns the model on the CPU, with the thread and allocator settings of training.
std::unique_ptr<Model> MakeCpuModel(const MemoryTestModel& test_model) {
  return test_model.MakeModel(GetRuntime("cpu").device());
}

// Samples of 4, 3, 3 and 1 segments. In the last segment, all but one have padding.
std::vector<Sample> MakeUnequalSamples(int64_t segment_length) {
  return {MakeLabeledSample(1, 3 * segment_length + 2), MakeLabeledSample(2, 3 * segment_length),
          MakeLabeledSample(3, 2 * segment_length + 1),
          MakeLabeledSample(4, segment_length / 2 + 1)};
}

// The gradient of the embeddings passes through every layer.
bool ShouldCheckGradient(const Parameter& weight) {
  return weight.grad.defined() &&
         (weight.name.starts_with("memory.") || weight.name == "tokens.weight" ||
          weight.name.ends_with("qkv.weight") || weight.name.starts_with("tuning.layers.0."));
}

}  // namespace

void CheckGradient(const MemoryTestModel& test_model) {
  if (GetTestWorld().size() > 1) GTEST_SKIP() << "one rank suffices";
  constexpr int kDirectionCount = 2;
  const std::unique_ptr<Model> model = MakeCpuModel(test_model);
  const int64_t segment_length = model->spec().segment_length;
  const std::vector<Sample> samples = {MakeLabeledSample(1, 2 * segment_length + 2),
                                       MakeLabeledSample(2, 2 * segment_length)};
  const ChainResult unperturbed = RunSegmentChain(*model, samples);
  const at::Tensor objective = unperturbed.ComputeObjective();
  objective.backward();
  const double objective_error =
      50 * std::numeric_limits<double>::epsilon() * std::abs(objective.item<double>());

  const at::NoGradGuard no_grad;
  const at::Generator generator = at::detail::createCPUGenerator(2);
  for (const Parameter& weight : model->weights().parameters()) {
    if (!ShouldCheckGradient(weight)) continue;
    const at::Tensor values = weight.master.clone();
    const auto compute_objective_at = [&](const at::Tensor& offset) {
      model->weights().SetWeight(weight, values + offset);
      return RunSegmentChain(*model, samples, {.fixed_states = &unperturbed.input_states})
          .ComputeObjective()
          .item<double>();
    };
    for (int i = 0; i < kDirectionCount; ++i) {
      at::Tensor direction = at::empty_like(values).normal_(0, 1, generator);
      direction /= direction.norm();
      const double derivative = (weight.grad * direction).sum().item<double>();
      double finite_difference = 0, tolerance = 0;
      // The second step size is for a first that crosses a ReLU's corner or changes a top-k choice.
      for (const double step_size : {1e-4, 1e-6}) {
        finite_difference = (compute_objective_at(step_size * direction) -
                             compute_objective_at(-step_size * direction)) /
                            (2 * step_size);
        tolerance = 1e-5 * std::abs(derivative) + objective_error / step_size;
        if (std::abs(derivative - finite_difference) <= tolerance) break;
      }
      EXPECT_NEAR(derivative, finite_difference, tolerance)
          << "the gradient of " << weight.name << " differs from finite differences";
    }
    model->weights().SetWeight(weight, values);
  }
}

void CheckCausality(const MemoryTestModel& test_model) {
  if (GetTestWorld().size() > 1) GTEST_SKIP() << "one rank suffices";
  const at::NoGradGuard no_grad;
  const std::unique_ptr<Model> model = MakeCpuModel(test_model);
  const std::vector<Sample> samples = MakeUnequalSamples(model->spec().segment_length);
  const ChainResult batch_result = RunSegmentChain(*model, samples);
  for (int64_t index = 0; index < std::ssize(samples); ++index) {
    const ChainResult result = RunSegmentChain(*model, {samples[index]});
    EXPECT_LT(ComputeRelativeError(batch_result.logits[index], result.logits[0]),
              kRoundingTolerance)
        << "the logits of sample " << index << " depend on the other samples or on padding";
    if (!result.statistics.defined()) continue;
    EXPECT_LT(ComputeRelativeError(batch_result.statistics[index], result.statistics[0]),
              kRoundingTolerance)
        << "the memory loss or metrics of sample " << index
        << " depend on the other samples or on padding";
  }

  const Sample& sample = samples[0];
  const at::Tensor logits = RunSegmentChain(*model, {sample}).logits[0];
  for (int64_t index = 1; index < sample.label_count(); ++index) {
    TokenIds tokens = sample.ReadAllTokens();
    tokens[index] = (tokens[index] + 1) % static_cast<int32_t>(kVocabSize);
    const at::Tensor changed_logits =
        RunSegmentChain(*model, {Sample(tokens, sample.label_count())}).logits[0];
    EXPECT_LT(ComputeRelativeError(changed_logits.slice(0, 0, index), logits.slice(0, 0, index)),
              kRoundingTolerance)
        << "token " << index << " changes the logits at earlier tokens";
  }
}

void CheckDecoding(const MemoryTestModel& test_model) {
  if (GetTestWorld().size() > 1) GTEST_SKIP() << "one rank suffices";
  // Decoding returns only tokens. Among this many, some are near ties, which a small error changes.
  constexpr int64_t kPromptCount = 48;
  const at::NoGradGuard no_grad;
  const std::unique_ptr<Model> model = MakeCpuModel(test_model);
  const int64_t segment_length = model->spec().segment_length;
  const int64_t answer_length = 2 * segment_length + 1;

  // The prompts have from 3 * segment_length tokens down to 1.
  std::vector<Sample> prompts;
  std::vector<TokenIds> sequences;
  std::vector<PartialSegment> last_segments;
  int64_t single_segment_count = 0;
  for (int64_t index = 0; index < kPromptCount; ++index) {
    const int64_t length = 3 * segment_length - 3 * segment_length * index / kPromptCount;
    TokenIds tokens = prompts.emplace_back(MakeLabeledSample(index, length)).ReadAllTokens();
    tokens.pop_back();
    const int64_t token_offset = (length - 1) / segment_length * segment_length;
    last_segments.push_back({{tokens.begin() + token_offset, tokens.end()}, token_offset});
    sequences.push_back(tokens);
    if (token_offset == 0) ++single_segment_count;
  }
  const MemoryState state =
      model->AppendInitialState(RunSegmentChain(*model, prompts).input_states.back(),
                                single_segment_count, model->all_layers());
  const std::vector<TokenIds> answers =
      GenerateTokens(*model, state, last_segments, /*eos_id=*/-1, kVocabSize,
                     [&](int64_t /*sample_index*/, const TokenIds& answer) {
                       return std::ssize(answer) == answer_length;
                     });

  std::vector<Sample> samples;
  for (int64_t index = 0; index < kPromptCount; ++index) {
    ASSERT_FALSE(std::ranges::contains(answers[index], kNonFiniteToken)) << "prompt " << index;
    sequences[index].append_range(answers[index]);
    samples.emplace_back(sequences[index], answer_length);
  }
  const ChainResult result = RunSegmentChain(*model, samples);
  for (int64_t index = 0; index < kPromptCount; ++index) {
    const at::Tensor ids = result.logits[index].argmax(1).to(at::kInt);
    const TokenIds expected(ids.const_data_ptr<int32_t>(),
                            ids.const_data_ptr<int32_t>() + answer_length);
    ASSERT_EQ(answers[index], expected)
        << "decoding differs from the full forward pass after " << prompts[index].label_count()
        << " tokens; a hook that reads earlier rows needs MemorySpec::reads_earlier_rows";
  }
}

}  // namespace baton::test
