// Tests the forward pass and decoding against the reference implementation, and weight
// initialization and architecture parsing.
#include <ATen/core/grad_mode.h>

#include <format>

#include "model/generate.h"
#include "model/initialize.h"
#include "model/memories/camelot.h"
#include "model/wavefront/diagonals.h"
#include "tests/model/run_sequence.h"
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/reference_model.h"

namespace baton::test {
namespace {

class Variant : public testing::TestWithParam<std::string> {};
class Decoder : public Variant {};
class LongRun : public Variant {};

// ListModelVariants(), and more variants than the slower training-step tests can afford.
std::vector<std::string> ListTestedVariants(bool include_encoders) {
  std::vector<std::string> models = ListModelVariants();
  models.insert(
      models.end(),
      {"llama_rmt_cache_blocks", "neox_armt_blocks", "gpt2_tokens_blocks", "gpt2_camelot_few",
       "bert_gated_lora", "bert_tokens_adapter", "llama_xl_sink", "llama_armt_cache_sink",
       "neox_armt_window_sinks_blocks", "gpt2_rmt_window_blocks", "llama_none_window",
       "gpt2_armt_sink_nocorrection", "llama_armt_normalized_nodenominator"});
  std::erase_if(models,
                [&](const auto& name) { return name.starts_with("bert") && !include_encoders; });
  return models;
}

TEST_P(Variant, LogitsMatchReference) {
  const auto model = MakeSmallModel(GetParam());
  for (const int64_t length : {1, 5, 6, 18}) {
    const TokenIds tokens = MakeRandomTokens(length, length);
    EXPECT_LT(ComputeRelativeError(RunSequence(*model, tokens).logits,
                                   ReferenceModel(*model).ComputeLogits(tokens)),
              1e-12);
  }
}

TEST_P(Decoder, LogitsAreCausal) {
  const auto model = MakeSmallModel(GetParam(), at::kCPU, at::kFloat);
  const TokenIds tokens = MakeRandomTokens(1, 13);
  const at::Tensor logits = RunSequence(*model, tokens).logits;
  for (int64_t index = 0; index < 13; ++index) {
    TokenIds changed = tokens;
    changed[index] = (changed[index] + 1) % kVocabSize;
    const at::Tensor changed_logits = RunSequence(*model, changed).logits;
    EXPECT_TRUE(changed_logits.slice(0, 0, index).equal(logits.slice(0, 0, index))) << index;
    EXPECT_FALSE(changed_logits[index].equal(logits[index])) << index;
  }
}

// The mean loss of random tokens hardly depends on the input, so the logits are compared too. Their
// tolerance is a multiple of the error from rounding only the weights, which some recurrences
// amplify.
TEST_P(LongRun, Bf16MatchesFp32OverThousandSegments) {
  const at::NoGradGuard no_grad;
  const auto run_sequence = [](at::ScalarType compute_type, at::ScalarType weight_type) {
    const auto model = MakeSmallModel(GetParam(), at::kCPU, compute_type);
    const at::Tensor& weights = model->weights().flat_all().master;
    weights.copy_(weights.to(weight_type).clone());
    model->weights().RefreshComputeCopies();
    return RunSequence(*model, MakeRandomTokens(1, 1000 * kSegmentLength));
  };
  const SequenceResult expected = run_sequence(at::kFloat, at::kFloat);
  const auto get_final_error = [&](const SequenceResult& result) {
    const int64_t first_row = expected.logits.size(0) * 9 / 10;
    return ComputeRelativeError(result.logits.slice(0, first_row),
                                expected.logits.slice(0, first_row));
  };
  const SequenceResult actual = run_sequence(at::kBFloat16, at::kFloat);
  EXPECT_NEAR(actual.loss.item<double>() / expected.loss.item<double>(), 1, 0.01);
  EXPECT_LT(get_final_error(actual), 4 * get_final_error(run_sequence(at::kFloat, at::kBFloat16)));
}

TEST_P(Variant, LayerRangesComposeToFullForward) {
  const auto model = MakeSmallModel(GetParam());
  const PackedBatch batch = model->PackSegment(
      {.chunks = {{5, model->spec().backbone.is_encoder ? 1 : 2, 11}, {5, 1, 12}},
       .tokens = MakeRandomTokens(1, 10),
       .new_sample_count = 2});
  const ForwardOptions options{.dropout_probability = 0.2};
  const CellActivations full = model->Forward(batch, {0, 3}, {}, options);
  CellActivations partial;
  for (const int64_t layer : {0, 1, 2}) {
    partial = model->Forward(batch, {layer, layer + 1}, {.hidden_states = partial.hidden_states},
                             options);
    for (size_t state_index = 0; state_index < full.state.size(); ++state_index) {
      if (model->memory_spec().states[state_index].write_layer != layer) continue;
      EXPECT_LT(ComputeRelativeError(partial.state[state_index], full.state[state_index]), 1e-13);
    }
  }
  EXPECT_LT(ComputeRelativeError(partial.head_input, full.head_input), 1e-13);
  EXPECT_GT(ComputeRelativeError(model->Forward(batch, {0, 3}, {}, {}).head_input, full.head_input),
            0.01);
}

// fp64 runs the reference ops, so only fp32 tests how the model connects the fused ones: through
// four segments, with dropout, samples that begin late, and a last segment of unequal samples.
TEST(Armt, FusedGradientsMatchFp64) {
  const auto compute_grads = [](const char* variant, at::ScalarType type) {
    const auto model = MakeSmallModel(variant, at::kCPU, type);
    const std::vector<std::vector<Segment::Chunk>> segments = {
        {{5, 1, 1}}, {{5, 2, 2}, {5, 0, 3}}, {{5, 0, 4}, {5, 1, 5}}, {{4, 2, 6}, {2, 1, 7}}};
    CellActivations activations;
    std::vector<at::Tensor> losses;
    for (size_t i = 0; i < segments.size(); ++i) {
      Segment segment{.chunks = segments[i],
                      .new_sample_count = i < 2 ? 1 : 0,
                      .writes_memory = i + 1 < segments.size()};
      for (int64_t first_segment = 0; Segment::Chunk& chunk : segment.chunks) {
        chunk.token_offset = (i - first_segment++) * kSegmentLength;
        segment.tokens.append_range(MakeRandomTokens(chunk.dropout_seed, chunk.token_count));
        segment.labels.append_range(MakeRandomTokens(i, chunk.scored_count));
      }
      const PackedBatch batch = model->PackSegment(segment);
      activations = model->Forward(batch, model->all_layers(), {.state = activations.state},
                                   {.dropout_probability = 0.1});
      losses.push_back(model->ComputeLoss(activations.head_input, batch.labels));
    }
    at::stack(losses).sum().backward();
    return model->weights().parameters();
  };
  for (const char* variant :
       {"gpt2_armt", "llama_armt_normalized", "neox_armt_window_sink_layers_nocorrection",
        "llama_armt_normalized_nodenominator"}) {
    const std::vector<Parameter> expected = compute_grads(variant, at::kDouble);
    const std::vector<Parameter> actual = compute_grads(variant, at::kFloat);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(ComputeRelativeError(actual[i].grad.to(at::kDouble), expected[i].grad), 1e-4)
          << variant << " " << expected[i].name;
    }
  }
}

// A stack of layers has one state for each layer, and a causal mask.
TEST(Armt, SupportsDiagonalsOnlyWithEqualCausalLayers) {
  EXPECT_TRUE(SupportsDiagonals(*MakeSmallModel("llama_armt_sink_nodenominator")));
  for (const char* variant : {"llama_armt_layers", "llama_armt_window", "llama_armt_blocks"})
    EXPECT_FALSE(SupportsDiagonals(*MakeSmallModel(variant))) << variant;
}

TEST(MemoryDropout, ZeroesAndRescalesStateElements) {
  const auto model = MakeSmallModel("llama_rmt");
  Segment segment{.tokens = MakeRandomTokens(1, 100 * kSegmentLength), .new_sample_count = 100};
  for (uint64_t dropout_seed = 0; dropout_seed < 100; ++dropout_seed)
    segment.chunks.push_back({kSegmentLength, 1, dropout_seed});
  const PackedBatch batch = model->PackSegment(segment);
  const CellActivations full = model->Forward(batch, model->all_layers(), {}, {});
  const CellActivations dropped =
      model->Forward(batch, model->all_layers(), {}, {.memory_dropout_probability = 0.25});
  const at::Tensor kept = dropped.state[0] != 0;
  EXPECT_NEAR(kept.to(at::kDouble).mean().item<double>(), 0.75, 0.02);
  EXPECT_LT(ComputeRelativeError(dropped.state[0], full.state[0] * kept / 0.75), 1e-4);
  EXPECT_TRUE(dropped.head_input.equal(full.head_input));
}

// Prompts end at every offset in a segment, and answers cross two segment boundaries or stop early.
TEST_P(Decoder, BatchedGreedyDecodingMatchesReference) {
  constexpr int64_t kMaxAnswerLength = 12;
  const auto model = MakeSmallModel(GetParam());
  // Tied embeddings would otherwise repeat one token, which tests little.
  model->weights().FindParameter("final_norm.weight")->master.detach().slice(0, 0, 20).neg_();
  const ReferenceModel reference(*model);
  std::vector<PartialSegment> partial_segments;
  std::vector<TokenIds> expected;
  MemoryState state;
  for (int64_t length = 3; length <= 12; ++length) {
    TokenIds tokens = MakeRandomTokens(length, length);
    const MemoryState sample_state = model->AppendInitialState(
        RunSequence(*model, tokens).state, length <= kSegmentLength, model->all_layers());
    for (size_t state_index = 0; state_index < sample_state.size(); ++state_index) {
      state.resize(sample_state.size());
      state[state_index] =
          (partial_segments.empty() ? sample_state[state_index]
                                    : at::cat({state[state_index], sample_state[state_index]}))
              .detach();
    }
    const int64_t token_offset = (length - 1) / kSegmentLength * kSegmentLength;
    partial_segments.push_back({{tokens.begin() + token_offset, tokens.end()}, token_offset});
    while (std::ssize(tokens) < length + kMaxAnswerLength) {
      tokens.push_back(reference.ComputeLogits(tokens)[-1].argmax().item<int32_t>());
    }
    expected.emplace_back(tokens.begin() + length, tokens.end());
  }
  const auto is_complete = [](int64_t /*sample*/, const TokenIds& answer) {
    return std::ssize(answer) == kMaxAnswerLength;
  };
  EXPECT_EQ(GenerateTokens(*model, state, partial_segments, kVocabSize, kVocabSize, is_complete),
            expected);

  const int32_t eos_id = expected[0][3];
  for (TokenIds& answer : expected) answer.erase(std::ranges::find(answer, eos_id), answer.end());
  EXPECT_EQ(GenerateTokens(*model, state, partial_segments, eos_id, kVocabSize, is_complete),
            expected);
}

TEST(WeightInitialization, DependsOnSeedButNotPrecision) {
  const auto initialize_weights = [](at::ScalarType type, uint64_t seed) {
    const auto model = MakeSmallModel("gpt2_armt", at::kCPU, type);
    InitializeWeights(*model, seed);
    const auto get_stddev = [&](const char* name) {
      return model->weights().FindParameter(name)->master.std().item<double>();
    };
    EXPECT_NEAR(get_stddev("memory.initial") / get_stddev("tokens.weight"), 1, 0.3);
    return model->weights().flat_trainable().master.detach().to(at::kDouble);
  };
  EXPECT_TRUE(initialize_weights(at::kDouble, 3).equal(initialize_weights(at::kBFloat16, 3)));
  EXPECT_FALSE(initialize_weights(at::kDouble, 3).equal(initialize_weights(at::kDouble, 4)));
}

INSTANTIATE_TEST_SUITE_P(Models, Variant, testing::ValuesIn(ListTestedVariants(true)),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Models, LongRun, testing::ValuesIn(ListModelVariants()),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Models, Decoder, testing::ValuesIn(ListTestedVariants(false)),
                         [](const auto& info) { return info.param; });

// With more slots than a segment has tokens, and with fewer.
TEST(Camelot, SlotsMatchReference) {
  for (const char* variant : {"llama_camelot", "gpt2_camelot", "gpt2_camelot_few"}) {
    const auto model = MakeSmallModel(variant);
    double max_count = 0;
    for (const int64_t segment_count : {1, 2, 3, 12}) {
      TokenIds tokens = MakeRandomTokens(segment_count, segment_count * kSegmentLength);
      ReferenceModel::RecurrentState reference;
      ReferenceModel(*model).ComputeLogits(tokens, 0, &reference);
      tokens.push_back(0);
      const MemoryState state = RunSequence(*model, tokens).state;
      ASSERT_EQ(state.size(), 2 * Camelot::kStatePartCount);
      for (const int layer : {1, 2}) {
        const auto get_part = [&](int part_index) {
          return state[(layer - 1) * Camelot::kStatePartCount + part_index][0];
        };
        const at::Tensor expected = reference.at(std::format("slots.{}", layer));
        const at::Tensor slots =
            at::cat({get_part(Camelot::kUnitKeys) * get_part(Camelot::kKeyNorms),
                     get_part(Camelot::kValues), get_part(Camelot::kCounts)},
                    2);
        EXPECT_LT(ComputeRelativeError(slots, expected.slice(2, 0, -1)), 1e-12) << variant;
        const at::Tensor by_age = expected.select(2, -1).argsort(/*stable=*/true, 1, true);
        EXPECT_TRUE(get_part(Camelot::kLruOrder).squeeze(2).to(at::kLong).equal(by_age)) << variant;
        max_count = std::max(max_count, get_part(Camelot::kCounts).max().item<double>());
      }
    }
    EXPECT_GT(max_count, 2) << variant;
  }
}

TEST(Encoder, BatchedClassificationMatchesReference) {
  const auto model = MakeSmallModel("bert_rmt");
  model->weights().FindParameter("classifier.bias")->master.detach().zero_();
  std::vector<PartialSegment> partial_segments;
  TokenIds expected;
  for (int64_t i = 0; i < 20; ++i) {
    partial_segments.push_back({MakeRandomTokens(i, 1 + i % kSegmentLength)});
    expected.push_back(ReferenceModel(*model)
                           .ComputeLogits(partial_segments.back().tokens)
                           .argmax()
                           .item<int32_t>());
  }
  EXPECT_GT(std::set(expected.begin(), expected.end()).size(), 1);
  EXPECT_EQ(ClassifySegments(*model, model->AppendInitialState({}, 20, model->all_layers()),
                             partial_segments),
            expected);
}

// The example in packed_batch.h.
TEST(PackSegment, BuildsDocumentedIndices) {
  const PackedBatch batch =
      PackSegment({.chunks = {{.token_count = 3, .scored_count = 1}, {.token_count = 2}},
                   .tokens = {7, 8, 9, 4, 5}},
                  {.prefix = 1, .suffix = 1}, Architecture(), /*max_row_count=*/5, at::kCPU);
  const auto expect_values = [](const at::Tensor& actual, const std::vector<int64_t>& expected) {
    EXPECT_TRUE(actual.to(at::kLong).equal(at::tensor(expected))) << actual;
  };
  expect_values(batch.embedding_indices, {-1, 7, 8, 9, -3, -2, 4, 5, -4});
  expect_values(batch.all_queries.positions, {0, 1, 2, 3, 4, 0, 1, 2, 3});
  expect_values(batch.all_queries.sequences.query_offsets, {0, 5, 9});
  expect_values(batch.output_row_indices, {3, 4, 8});
  expect_values(batch.output_queries.positions, {3, 4, 3});
  expect_values(batch.output_queries.sequences.query_offsets, {0, 2, 3});
  expect_values(batch.output_queries.sequences.key_offsets, {0, 5, 9});
  expect_values(batch.scored_indices, {0});
  expect_values(batch.suffix_indices, {1, 2});
  expect_values(batch.pad_indices, {0, 1, 2, 3, 4, 5, 6, 7, 8, 5});
  expect_values(batch.unpad_indices, {0, 1, 2, 3, 4, 5, 6, 7, 8});
}

TEST(Memory, RejectsUnsupportedCombinations) {
  EXPECT_USER_ERROR(MakeSmallModel("gpt2_xl"), "needs relative positions");
  EXPECT_USER_ERROR(MakeSmallModel("llama_xl_window"), "both keep the previous segment");
  EXPECT_USER_ERROR(MakeSmallModel("llama_rmt_sink"), "needs armt or a cache");
  EXPECT_USER_ERROR(MakeSmallModel("llama_none_cache"), "set model.memory.kind to xl");
  EXPECT_USER_ERROR(MakeSmallModel("bert_xl"), "needs relative positions");
  EXPECT_USER_ERROR(MakeSmallModel("bert_armt"), "is an encoder");
  EXPECT_USER_ERROR(MakeSmallModel("bert_camelot"), "is an encoder");
  EXPECT_USER_ERROR(MakeMemories({.kind = "camelot", .layer_indices = std::vector<int64_t>{3}},
                                 MakeSmallModel("gpt2")->spec().backbone, 5),
                    "are 0 to 2");
}

TEST(Tuning, FrozenWeightsHaveNoGradient) {
  const auto model = MakeSmallModel("gpt2_rmt_lora");
  for (const Parameter& weight : model->weights().parameters()) {
    EXPECT_EQ(weight.grad.defined(),
              weight.name.starts_with("tuning.") || weight.name.starts_with("memory."))
        << weight.name;
  }
  // Rank 2 for each projection's input and output features. 2 * 40 is padded to 128 elements.
  constexpr int64_t kLayerElementCount = 2 * (32 + 96) + 2 * (32 + 32) + 2 * (2 * 32 + 128);
  EXPECT_EQ(model->weights().flat_trainable().grad.numel(), 3 * kLayerElementCount + 2 * 32);
}

TEST(Architecture, RejectsUnsupportedSettingsByName) {
  const TemporaryDirectory directory;
  const auto read_config = [&](const char* json) {
    ReadArchitecture(directory.WriteFile("config.json", json));
  };
  EXPECT_USER_ERROR(read_config(R"({"model_type": "mamba"})"), "mamba");
  EXPECT_USER_ERROR(read_config(R"({"model_type": "gpt2", "activation_function": "relu"})"),
                    "relu");
  EXPECT_USER_ERROR(read_config(R"({"model_type": "gpt2", "n_embd": 100})"), "multiple");
  EXPECT_USER_ERROR(read_config(R"({"model_type": "llama", "rope_scaling": {"type": "yarn"}})"),
                    "yarn");
  EXPECT_USER_ERROR(read_config(R"({"model_type": "llama", "hidden_size": "wide"})"),
                    "config.json");
  EXPECT_USER_ERROR(read_config(R"({"model_type": "bert", "is_decoder": true})"), "is_decoder");
  EXPECT_USER_ERROR(read_config("{"), "config.json");
  for (
      const auto& [json, cause] :
      {std::pair(R"({"model_type": "llama", "is_causal": null})", "is_causal = null"),
       {R"({"model_type": "bert", "is_causal": true})", "is_causal = true"},
       {R"({"model_type": "gpt_neox", "head_dim": 8})", "head_dim = 8"},
       {R"({"model_type": "gpt2", "quantization_config": {"bits": 4}})", "quantization_config"},
       {R"({"model_type": "gpt2", "transformers_weights": "b.safetensors"})",
        "transformers_weights"},
       {R"({"model_type": "llama", "per_layer_config": {"0": {}}})", "per_layer_config"},
       {R"({"model_type": "llama", "rope_parameters": {"full_attention": {}}})", "for all layers"},
       {R"({"model_type": "llama", "rope_theta": 0})", "not finite"},
       {R"({"model_type": "bert", "architectures": ["BertForSequenceClassification"], "num_labels": 1})",
        "regression"}}) {
    EXPECT_USER_ERROR(read_config(json), cause);
  }
}

TEST(Architecture, EveryStoredKeyIsRequired) {
  const std::string stored = SerializeArchitecture(MakeSmallModel("bert_rmt")->spec().backbone);
  EXPECT_EQ(SerializeArchitecture(ParseArchitecture(stored)), stored);
  for (const std::string key : {"bos", "encoder", "eos_ids", "norm_epsilon", "tied_head"}) {
    std::string renamed = stored;
    renamed.insert(renamed.find('"' + key + "\":") + 1, "old_");
    EXPECT_THAT([&] { ParseArchitecture(renamed); },
                testing::ThrowsMessage<std::exception>(testing::HasSubstr(key)));
  }
}

TEST(Architecture, UnversionedJsonKeepsFramingAndTokenizer) {
  const Architecture legacy = ParseArchitecture(R"({"family": "bert", "layers": 1, "width": 8,
      "heads": 2, "key_heads": 2, "head_width": 4, "mlp_width": 8, "vocabulary": 9, "positions": 8,
      "rms_norm": false, "norm_epsilon": 1e-12, "gated_mlp": false, "exact_gelu": true,
      "parallel_residual": false, "attention_bias": true, "mlp_bias": true, "tied_head": false,
      "rotary_frequencies": [], "eos": -1, "config_json": "{}", "encoder": true, "token_types": 2,
      "cls": 1, "sep": 2, "classes": ["no", "yes"]})");
  const auto pack_token = [](const Architecture& architecture) {
    return PackSegment({.chunks = {{.token_count = 1}}, .tokens = {7}}, {}, architecture, 1,
                       at::kCPU)
        .embedding_indices;
  };
  const Architecture resaved = ParseArchitecture(SerializeArchitecture(legacy));
  EXPECT_TRUE(resaved.has_legacy_tokenizer);
  EXPECT_EQ(resaved.bos_id, -1);
  EXPECT_TRUE(pack_token(resaved).equal(at::tensor({1, 2, 7, 2}, at::kLong)));
  Architecture current = legacy;
  current.separates_empty_memory = false;
  EXPECT_TRUE(pack_token(current).equal(at::tensor({1, 7, 2}, at::kLong)));
}

}  // namespace
}  // namespace baton::test
