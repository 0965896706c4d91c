// Tests a stack of blocks against its separate layers, and a block with fp8 weights.
#include "model/block.h"
#include "model/tuning/tuning_weights.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>
#include <gtest/gtest.h>

namespace baton::test {
namespace {

// The stacks below include the last of these layers.
constexpr int64_t kLayerCount = 4;
constexpr int64_t kHiddenSize = 32;
constexpr int64_t kTokenCount = 5;

Architecture MakeBlockArchitecture() {
  return {.family = "gpt2",  // For the names of LoRA's targets.
          .layer_count = kLayerCount,
          .hidden_size = kHiddenSize,
          .head_count = 4,
          .kv_head_count = 2,
          .head_dim = 8,
          .intermediate_size = 48,
          .has_attention_bias = true,
          .has_attention_output_bias = true,
          .has_mlp_bias = true};
}

// The blocks of `architecture`, with random weights.
struct RandomBlocks {
  RandomBlocks(Architecture architecture, const TuningOptions& tuning, at::ScalarType type)
      : weights(DeclareParameters(architecture, tuning), at::kCPU, type, /*is_trainable=*/true) {
    weights.flat_all().master.normal_(0, 0.3, at::detail::createCPUGenerator(1));
    weights.RefreshComputeCopies();
    for (int64_t layer = 0; layer < kLayerCount; ++layer) {
      blocks.emplace_back(architecture, tuning, layer, weights, at::Tensor());
    }
    ++architecture.layer_count;
    for (int64_t layer = 0; layer < kLayerCount; ++layer) {
      inner_blocks.emplace_back(architecture, tuning, layer, weights, at::Tensor());
    }
  }

  static std::vector<ParameterSpec> DeclareParameters(const Architecture& architecture,
                                                      const TuningOptions& tuning) {
    std::vector<WeightSpec> specs;
    for (int64_t layer = 0; layer < kLayerCount; ++layer) {
      Block::DeclareWeights(architecture, layer, specs);
      DeclareTuningWeights(architecture, tuning, layer, specs);
    }
    std::vector<ParameterSpec> parameters;
    parameters.reserve(specs.size());
    for (const WeightSpec& spec : specs) parameters.push_back({spec.name, spec.shape});
    return parameters;
  }

  ParameterStore weights;
  std::vector<Block> blocks;
  std::vector<Block> inner_blocks;  // The same layers, of which none is the last.
};

at::Tensor MakeHiddenStates(int64_t sample_count, at::ScalarType type) {
  return at::randn({sample_count * kTokenCount, kHiddenSize}, at::detail::createCPUGenerator(2),
                   type);
}

at::Tensor RunBlock(const Block& block, const at::Tensor& x, const ForwardOptions& options = {}) {
  Segment segment;
  segment.chunks.resize(x.size(0) / kTokenCount, {.token_count = kTokenCount});
  segment.tokens.resize(x.size(0));
  const PackedBatch batch =
      PackSegment(segment, {}, MakeBlockArchitecture(), kTokenCount, at::kCPU);
  return block.Forward({x}, {}, batch, options).AddPendingOutput();
}

TEST(Block, StackMatchesSeparateLayers) {
  const at::NoGradGuard no_grad;
  std::vector<Architecture> architectures(4, MakeBlockArchitecture());
  architectures[1].family = "llama";
  architectures[1].uses_rms_norm = architectures[1].has_gated_mlp = true;
  architectures[1].has_attention_bias = architectures[1].has_attention_output_bias =
      architectures[1].has_mlp_bias = false;
  architectures[2].has_parallel_residual = architectures[2].uses_exact_gelu = true;
  architectures[3].is_encoder = true;
  for (const Architecture& architecture : architectures) {
    for (const TuningKind kind : {TuningKind::kFull, TuningKind::kLora, TuningKind::kAdapter}) {
      for (const at::ScalarType type : {at::kDouble, at::kFloat}) {
        const RandomBlocks layers(architecture, {.kind = kind, .rank = 2, .alpha = 3}, type);
        const Block stack = Block::Stack(std::span(layers.blocks).subspan(1));
        const at::Tensor x = MakeHiddenStates(2 * (kLayerCount - 1), type);
        std::vector<at::Tensor> expected = x.chunk(kLayerCount - 1);
        for (int64_t layer = 1; layer < kLayerCount; ++layer) {
          expected[layer - 1] = RunBlock(layers.inner_blocks[layer], expected[layer - 1]);
        }
        EXPECT_TRUE(RunBlock(stack, x).allclose(at::cat(expected), 1e-5, 1e-5));
        EXPECT_THROW(RunBlock(stack, x, {.dropout_probability = 0.1}), std::logic_error);
      }
    }
  }
}

TEST(Block, UsesFp8ForItsFourMatricesOnly) {
  RandomBlocks layers(MakeBlockArchitecture(),
                      {.kind = TuningKind::kLora, .rank = 16, .alpha = 1, .targets = {"qkv"}},
                      at::kBFloat16);
  layers.weights.EnableFp8();
  int64_t fp8_job_count = 0;
  int64_t job_count = 0;
  const WeightGradSink sink = [&](const DeferredWeightGrad& job) {
    ++job_count;
    if (job.x.scalar_type() == at::kFloat8_e4m3fn) ++fp8_job_count;
  };
  RunBlock(layers.blocks[0], MakeHiddenStates(2, at::kFloat), {.deferred_weight_gradients = &sink})
      .sum()
      .backward();
  EXPECT_EQ(fp8_job_count, 4);
  EXPECT_EQ(job_count, 6);
}

}  // namespace
}  // namespace baton::test
