// The selection of a fused CUDA kernel and of cuDNN's layouts, which needs no GPU.
#include "kernels/ops/fused_attention.h"

#include <gmock/gmock.h>

#include <set>
#include <string>
#include <vector>

#include "kernels/raw/ragged_layout.h"
#include "tests/kernels/ops/attention_problem.h"

namespace baton::test {
namespace {

TEST(CudnnShape, SelectsLayoutAndMask) {
  using enum raw::CausalAlignment;
  const AttentionHeads heads = {4, 2, 64};
  EXPECT_EQ(SelectShape({.heads = heads, .key_counts = {532, 532}, .is_uniform = true}),
            (raw::CudnnAttentionShape{false, 2, 532, 532, 4, 2, 64, 512, 512, kTopLeft, 0, 0.125, 0,
                                      true}));
  EXPECT_EQ(SelectShape({.heads = heads, .key_counts = {532, 7}, .dropout_probability = 0.5}),
            (raw::CudnnAttentionShape{true, 8, 768, 768, 4, 2, 64, 512, 512, kTopLeft, 0, 0.125,
                                      0.5, true}));
  EXPECT_EQ(SelectShape({heads, {5000, 7}, {10, 0}}),
            (raw::CudnnAttentionShape{true, 2, 128, 6144, 4, 2, 64, 256, 256, kBottomRight, 0,
                                      0.125, 0, true}));
  EXPECT_EQ(
      SelectShape({.heads = heads, .key_counts = {9}, .query_counts = {2}, .is_causal = false}),
      (raw::CudnnAttentionShape{true, 32, 128, 128, 4, 2, 64, 256, 256, kNone, 0, 0.125, 0, true}));
}

TEST(CudnnShape, HasWindowOnlyIfItCanMaskKeys) {
  const AttentionHeads heads = {4, 1, 256, /*window=*/70, /*scale=*/0.25};
  const raw::CudnnAttentionShape shape = SelectShape({heads, {71, 9}}).value();
  EXPECT_EQ(shape.window, 70);
  EXPECT_EQ(shape.scale, 0.25);
  EXPECT_EQ(SelectShape({heads, {70, 9}}).value().window, 0);
  EXPECT_EQ(SelectShape({heads, {70, 9}, {10, 2}}).value().window, 0);
  EXPECT_EQ(SelectShape({.heads = heads, .key_counts = {71}, .is_causal = false}).value().window,
            0);
}

TEST(CudnnShape, InferenceHasNoBackwardPlanAndNoSmallRaggedPlan) {
  const auto select_shape = [](int64_t key_count) {
    const AttentionProblem problem = {.heads = {4, 2, 64}, .key_counts = {key_count, 7}};
    PackedSequences sequences = MakeSequences(problem, at::kCPU);
    sequences.is_inference_only = true;
    const at::Tensor qkv = at::empty({key_count + 7, 512}, at::kBFloat16);
    return SelectCudnnShape(qkv, qkv, problem.heads, sequences, /*dropout_probability=*/0);
  };
  EXPECT_FALSE(select_shape(500));
  EXPECT_FALSE(select_shape(5000).value().has_backward_pass);
}

TEST(CudnnShape, SupportsWideHeadsWithDropout) {
  EXPECT_TRUE(SelectShape({{4, 2, 256}, {70}, {70}, /*dropout_probability=*/0.1}));
}

TEST(CudnnShape, IsAbsentForUnsupportedInputs) {
  const AttentionHeads heads = {4, 2, 64};
  EXPECT_FALSE(SelectShape({heads, {70}}, at::kFloat));
  EXPECT_FALSE(SelectShape({{4, 2, 12}, {70}}));
  EXPECT_FALSE(SelectShape({{4, 2, 264}, {70}}));
  EXPECT_FALSE(SelectShape({{4, 2, 64, /*window=*/20}, {70}, {10}}));
  EXPECT_FALSE(SelectShape({heads, {70, 9}, {1, 1}}));  // Decoding.
  EXPECT_FALSE(SelectShape({heads, {70}, {10}, /*dropout_probability=*/0.1}));
}

TEST(CudnnShape, BucketsCoverAllBatchesWithFewPlans) {
  std::set<raw::CudnnAttentionShape> shapes;
  for (int64_t batch_size = 1; batch_size <= 64; ++batch_size) {
    for (const int64_t length : {2, 128, 129, 300, 512, 513, 532}) {
      const auto shape = SelectShape({.heads = {1, 1, 8},
                                      .key_counts = Lengths(batch_size, length),
                                      .is_uniform = length == 532})
                             .value_or(raw::CudnnAttentionShape{});
      EXPECT_GE(shape.batch_size, batch_size);
      EXPECT_GE(shape.query_count, length);
      EXPECT_GE(shape.key_count, length);
      shapes.insert(shape);
    }
  }
  EXPECT_LE(shapes.size(), 24U);
}

TEST(RaggedLayout, OmitsSequencesWithoutQueries) {
  const std::vector<int32_t> query_offsets = {0, 0, 2, 2, 5, 5};
  const std::vector<int32_t> key_offsets = {0, 1, 5, 8, 11, 13};
  const raw::SequenceOffsets sequences = {5, query_offsets.data(), key_offsets.data()};
  EXPECT_EQ(FindRaggedEntry(sequences, 0), (raw::RaggedEntry{0, 1, 2, 4}));
  EXPECT_EQ(FindRaggedEntry(sequences, 1), (raw::RaggedEntry{2, 8, 3, 3}));
  for (const int64_t entry_index : {2, 8}) {
    EXPECT_EQ(FindRaggedEntry(sequences, entry_index), (raw::RaggedEntry{5, 13, 0, 0}));
  }
}

TEST(FusedAttention, ReportsFallbackReason) {
  const auto get_reason = [](at::ScalarType type, int64_t head_dim, double dropout_probability,
                             GpuAttentionSupport support = {}) {
    return std::string(FindAttentionFallbackReason(type, head_dim, dropout_probability, support)
                           .value_or("fused"));
  };
  using testing::HasSubstr;
  const GpuAttentionSupport small_shared_memory = {.has_wide_head_dropout = false};
  EXPECT_EQ(get_reason(at::kBFloat16, 192, 0.1, small_shared_memory), "fused");
  EXPECT_EQ(get_reason(at::kBFloat16, 256, 0, small_shared_memory), "fused");
  EXPECT_EQ(get_reason(at::kBFloat16, 256, 0.1), "fused");
  EXPECT_EQ(get_reason(at::kFloat, 260, 0), "fused");
  for (const int64_t head_dim : {6, 12, 200, 256}) {
    EXPECT_EQ(get_reason(at::kBFloat16, head_dim, 0), "fused") << head_dim;
    EXPECT_EQ(get_reason(at::kFloat, head_dim, 0), "fused") << head_dim;
  }
  EXPECT_THAT(get_reason(at::kBFloat16, 257, 0), HasSubstr("at most 256"));
  EXPECT_THAT(get_reason(at::kBFloat16, 193, 0.1, small_shared_memory), HasSubstr("model.dropout"));
  EXPECT_THAT(get_reason(at::kBFloat16, 64, 0, {.has_fast_bf16 = false}),
              HasSubstr("compute capability"));
  EXPECT_THAT(get_reason(at::kFloat, 64, 0.1), HasSubstr("model.dropout"));
  EXPECT_THAT(get_reason(at::kDouble, 64, 0), HasSubstr("fp64"));
}

}  // namespace
}  // namespace baton::test
