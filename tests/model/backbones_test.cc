// Tests the block forms of Qwen, Mistral, Gemma and RoBERTa with every memory. test_transformers.py
// establishes that their fp64 forward pass is correct.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/grad_mode.h>

#include "model/flops.h"
#include "model/generate.h"
#include "model/initialize.h"
#include "model/io/weight_mapping.h"
#include "model/wavefront/diagonals.h"
#include "tests/model/run_sequence.h"
#include "tests/support/files.h"
#include "tests/support/models.h"

namespace baton::test {
namespace {

// `variant` is as for MakeSmallModel(). A decoder has five layers, of which all but layer 2 have a
// window of 3 rows and other rotary frequencies.
ModelSpec MakeSpec(const std::string& variant) {
  const size_t family_size = variant.find('_');
  const std::string family = variant.substr(0, family_size);
  ModelSpec spec = MakeSmallModel("llama" + variant.substr(family_size))->spec();
  Architecture& backbone = spec.backbone;
  backbone = MakeArchitecture(family,
                              {.layer_count = 5,
                               .hidden_size = 32,
                               .head_count = 4,
                               .kv_head_count = family == "roberta" ? 4 : 2,
                               .intermediate_size = 40,
                               .vocab_size = kVocabSize},
                              kSegmentLength + 5);
  if (backbone.is_encoder) {
    backbone.position_offset = 2;  // As in roberta-base.
    backbone.cls_id = 0;
    backbone.sep_id = 2;
    backbone.class_names.resize(kVocabSize);
  } else {
    backbone.sliding_layers = {0, 1, 3, 4};
    backbone.sliding_layer_spec = {.window = 3, .rotary_frequencies = {1, 0.5, 0.25, 0.125}};
    backbone.has_tied_head = false;  // A tied head would decode one token repeatedly.
  }
  return spec;
}

// Equal specs give equal backbone weights, whatever the memory is.
std::unique_ptr<Model> MakeRandomModel(const ModelSpec& spec, at::ScalarType type = at::kDouble) {
  auto model = std::make_unique<Model>(spec, at::kCPU, type, /*is_trainable=*/true);
  const at::Generator generator = at::detail::createCPUGenerator(1);
  for (const Parameter& weight : model->weights().parameters()) {
    const double mean =
        weight.name.ends_with("norm.weight") ? 1 - spec.backbone.norm_weight_offset : 0;
    const double stddev = weight.name.ends_with("value.weight") ? 0.03 : 0.15;
    weight.master.detach().copy_(at::empty(weight.master.sizes()).normal_(mean, stddev, generator));
  }
  model->weights().RefreshComputeCopies();
  return model;
}

class BlockForm : public testing::TestWithParam<std::string> {};
class DecoderForm : public BlockForm {};

// Gemma has every new block form, so it runs with every memory.
std::vector<std::string> ListDecoderVariants() {
  return {"gemma3_rmt_rescaled",
          "gemma3_rmt_cache_blocks",
          "gemma3_gated_lora",
          "gemma3_armt_blocks",
          "gemma3_armt_window_sink_lora",
          "gemma3_xl",
          "gemma3_camelot",
          "gemma3_tokens_adapter",
          "qwen2_rmt_lora",
          "qwen2_camelot",
          "qwen3_armt",
          "qwen3_xl_sinks_lora",
          "mistral_rmt_blocks",
          "gemma3_rmt_window_blocks",
          "mistral_none"};
}

// fp64 runs the reference ops, and fp32 the fused ones.
TEST_P(BlockForm, Fp32LogitsAndGradientsMatchFp64) {
  const ModelSpec spec = MakeSpec(GetParam());
  const auto expected_model = MakeRandomModel(spec);
  const auto actual_model = MakeRandomModel(spec, at::kFloat);
  const TokenIds tokens = MakeRandomTokens(1, 2 * kSegmentLength + 4);
  const SequenceResult expected = RunSequence(*expected_model, tokens);
  const SequenceResult actual = RunSequence(*actual_model, tokens);
  EXPECT_LT(ComputeRelativeError(actual.logits, expected.logits), 1e-4);
  expected.loss.backward();
  actual.loss.backward();
  for (const Parameter& weight : expected_model->weights().parameters()) {
    if (!weight.grad.defined()) continue;
    EXPECT_GT(weight.grad.norm().item<double>(), 0) << weight.name;
    EXPECT_LT(
        ComputeRelativeError(actual_model->weights().FindParameter(weight.name)->grad, weight.grad),
        2e-4)
        << weight.name;
  }
}

// The answers cross a segment boundary, and the KV cache grows beyond the window.
TEST_P(DecoderForm, BatchedDecodingMatchesFullForward) {
  constexpr int64_t kAnswerLength = 7;
  const at::NoGradGuard no_grad;
  const auto model = MakeRandomModel(MakeSpec(GetParam()));
  std::vector<PartialSegment> prompts;
  std::vector<TokenIds> expected;
  for (const int64_t length : {1, 4}) {
    TokenIds tokens = MakeRandomTokens(length, length);
    prompts.push_back({tokens});
    while (std::ssize(tokens) < length + kAnswerLength) {
      tokens.push_back(RunSequence(*model, tokens).logits[-1].argmax().item<int32_t>());
    }
    expected.emplace_back(tokens.begin() + length, tokens.end());
  }
  EXPECT_EQ(GenerateTokens(*model, model->AppendInitialState({}, 2, model->all_layers()), prompts,
                           kVocabSize, kVocabSize,
                           [](int64_t /*sample_index*/, const TokenIds& answer) {
                             return std::ssize(answer) == kAnswerLength;
                           }),
            expected);
}

INSTANTIATE_TEST_SUITE_P(Decoders, BlockForm, testing::ValuesIn(ListDecoderVariants()),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Encoders, BlockForm,
                         testing::Values("roberta_rmt", "roberta_gated_lora", "roberta_tokens"),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Decoders, DecoderForm, testing::ValuesIn(ListDecoderVariants()),
                         [](const auto& info) { return info.param; });

// Empty slots retrieve each row's own pair, and an XL cache of all earlier tokens restores the
// context. So both must reproduce the backbone on the whole sequence.
TEST(SlidingWindow, AppliesToRetrievedAndCachedRows) {
  const TokenIds tokens = MakeRandomTokens(1, 2 * kSegmentLength);
  const auto compute_logits = [&](const char* variant, int64_t segment_length) {
    ModelSpec spec = MakeSpec(variant);
    spec.segment_length = segment_length;
    return RunSequence(*MakeRandomModel(spec), tokens).logits;
  };
  const at::Tensor expected = compute_logits("gemma3_none", std::ssize(tokens));
  EXPECT_LT(ComputeRelativeError(compute_logits("gemma3_camelot", std::ssize(tokens)), expected),
            1e-12);
  EXPECT_LT(ComputeRelativeError(compute_logits("gemma3_xl", kSegmentLength), expected), 1e-12);
}

TEST(SlidingWindow, DiagonalsMatchSequentialSegments) {
  const at::NoGradGuard no_grad;
  for (const at::ScalarType type : {at::kDouble, at::kFloat}) {
    const auto model = MakeRandomModel(MakeSpec("gemma3_armt_sinks"), type);
    ASSERT_TRUE(SupportsDiagonals(*model));
    std::vector<PackedBatch> batches;
    std::vector<at::Tensor> expected;
    CellActivations activations;
    for (int i = 0; i < 5; ++i) {
      batches.push_back(model->PackSegment({.chunks = {{kSegmentLength, 2}, {kSegmentLength, 1}},
                                            .tokens = MakeRandomTokens(i, 2 * kSegmentLength),
                                            .new_sample_count = i == 0 ? 2 : 0}));
      activations = model->Forward(batches.back(), model->all_layers(), {activations.state}, {});
      expected.push_back(activations.head_input);
    }
    MemoryState state;
    EXPECT_LT(
        ComputeRelativeError(at::cat(ForwardDiagonals(*model, batches, state)), at::cat(expected)),
        type == at::kDouble ? 1e-12 : 1e-4);
  }
}

TEST(SlidingWindow, RmtRequiresOneLayerThatSpansSegment) {
  ModelSpec spec = MakeSpec("mistral_rmt");
  spec.backbone.sliding_layers = {0, 1, 2, 3, 4};
  spec.backbone.sliding_layer_spec.window = kSegmentLength + 3;
  EXPECT_NO_THROW(GetMemorySpec(spec));
  --spec.backbone.sliding_layer_spec.window;
  EXPECT_USER_ERROR(GetMemorySpec(spec),
                    "lower model.segment plus model.memory.tokens to 6 or less");
  spec.memory.kind = "armt";
  EXPECT_NO_THROW(GetMemorySpec(spec));
}

// Of the 15 causal scores of 5 rows, a window of 3 masks 3, and 2 of them are the last row's.
TEST(SlidingWindow, ReducesModelFlops) {
  ModelSpec spec = MakeSpec("mistral_none");
  const double windowed_flops = CountModelFlops(spec, {}, kSegmentLength, 1, 0);
  spec.backbone.sliding_layers.clear();
  EXPECT_EQ(CountModelFlops(spec, {}, kSegmentLength, 1, 0) - windowed_flops, (3 * 3 + 2) * 4 * 32);
}

TEST(Gemma, Bf16LogitsAndMemoryGradientMatchFp64) {
  for (const char* variant : {"gemma3_rmt_lora", "gemma3_armt"}) {
    const auto compute_logits_and_grad = [&](at::ScalarType type) {
      const auto model = MakeRandomModel(MakeSpec(variant), type);
      const SequenceResult result = RunSequence(*model, MakeRandomTokens(1, 2 * kSegmentLength));
      result.loss.backward();
      return std::pair(result.logits, model->weights().FindParameter(kMemoryTokensName)->grad);
    };
    const auto [expected_logits, expected_grad] = compute_logits_and_grad(at::kDouble);
    const auto [logits, grad] = compute_logits_and_grad(at::kBFloat16);
    EXPECT_LT(ComputeRelativeError(logits, expected_logits), 0.05) << variant;
    EXPECT_LT(ComputeRelativeError(grad, expected_grad), 0.15) << variant;
  }
}

TEST(Gemma, NormsInitiallyMultiplyByOne) {
  const auto model = MakeRandomModel(MakeSpec("gemma3_rmt"));
  InitializeWeights(*model, 1);
  for (const char* name :
       {"final_norm.weight", "layers.0.key_norm.weight", "layers.4.mlp_output_norm.weight"}) {
    EXPECT_FALSE(model->weights().FindParameter(name)->master.any().item<bool>()) << name;
  }
}

TEST(Gemma, RmtMemoryHasScaleOfTextEmbeddings) {
  const auto model = MakeRandomModel(MakeSpec("gemma3_rmt_rescaled"));
  InitializeWeights(*model, 1);
  const double text_stddev =
      std::sqrt(32) * model->weights().FindParameter("tokens.weight")->master.std().item<double>();
  const at::Tensor written = RunSequence(*model, MakeRandomTokens(1, kSegmentLength + 1)).state[0];
  for (const at::Tensor& memory :
       {model->weights().FindParameter(kMemoryTokensName)->master, written}) {
    EXPECT_NEAR(memory.std().item<double>() / text_stddev, 1, 0.3);
  }
}

TEST(Roberta, HasDropoutBeforePooler) {
  const auto compute_head_input = [](bool has_input_dropout, double dropout_probability) {
    ModelSpec spec = MakeSpec("roberta_none");
    spec.backbone.has_pooler_input_dropout &= has_input_dropout;
    const auto model = MakeRandomModel(spec);
    const PackedBatch batch =
        model->PackSegment({.chunks = {{3, 1}}, .tokens = {5, 6, 7}, .new_sample_count = 1});
    return model->Forward(batch, model->all_layers(), {}, {dropout_probability}).head_input;
  };
  EXPECT_TRUE(compute_head_input(true, 0).equal(compute_head_input(false, 0)));
  EXPECT_FALSE(compute_head_input(true, 0.3).equal(compute_head_input(false, 0.3)));
}

// Loading ignores the prefixes, so test_transformers.py does not check them.
TEST(WeightMapping, GivesFullNamesForExport) {
  const auto get_name = [](const char* variant, const char* name,
                           ExternalLayout layout = ExternalLayout::kBackbone) {
    const WeightMapping mapping(MakeSpec(variant).backbone, name, layout);
    return mapping.prefix() + mapping.names().at(0);
  };
  EXPECT_EQ(get_name("roberta_none", "pooler.bias"), "classifier.dense.bias");
  EXPECT_EQ(get_name("roberta_none", "classifier.weight"), "classifier.out_proj.weight");
  EXPECT_EQ(get_name("roberta_none", "types.weight"),
            "roberta.embeddings.token_type_embeddings.weight");
  EXPECT_EQ(get_name("qwen3_none", "head.weight"), "lm_head.weight");
  EXPECT_EQ(get_name("gemma3_none", "layers.1.key_norm.weight", ExternalLayout::kArmtCell),
            "memory_cell.model.model.layers.1.layer.self_attn.k_norm.weight");
}

TEST(Tuning, FrozenMatricesAreHeldOnceInBf16) {
  const Model model(MakeSpec("qwen3_rmt_lora"), at::kCPU, at::kBFloat16, /*is_trainable=*/true);
  int64_t matrix_count = 0;
  for (const WeightSpec& spec : model.weight_specs()) {
    if (!spec.is_frozen || spec.shape.size() != 2) continue;
    ++matrix_count;
    const Parameter& weight = *model.weights().FindParameter(spec.name);
    EXPECT_EQ(weight.master.scalar_type(), at::kBFloat16) << spec.name;
    EXPECT_EQ(weight.master.const_data_ptr(), weight.compute.const_data_ptr()) << spec.name;
    EXPECT_FALSE(weight.grad.defined()) << spec.name;
  }
  EXPECT_EQ(matrix_count, 5 * 4 + 2);
}

}  // namespace
}  // namespace baton::test
