// Tests CAMELoT's lookup by query, and its settings. model_test.cc has the paper's form.
#include "model/memories/camelot.h"

#include <ATen/core/grad_mode.h>

#include "model/generate.h"
#include "model/initialize.h"
#include "tests/model/run_sequence.h"
#include "tests/support/files.h"
#include "tests/support/models.h"
#include "tests/support/reference_model.h"

namespace baton::test {
namespace {

class QueryLookup : public testing::TestWithParam<std::string> {};

TEST_P(QueryLookup, LogitsAndGradientsMatchReference) {
  const TokenIds tokens = MakeRandomTokens(1, 5 * kSegmentLength + 3);
  for (const auto& [type, tolerance] : {std::pair(at::kDouble, 1e-11), {at::kFloat, 1e-4}}) {
    const auto model = MakeSmallModel(GetParam(), at::kCPU, type);
    const ReferenceModel reference(*model);
    const SequenceResult actual = RunSequence(*model, tokens);
    EXPECT_LT(ComputeRelativeError(actual.logits, reference.ComputeLogits(tokens)), tolerance);
    actual.loss.backward();
    reference.ComputeLoss(tokens, {{1, std::ssize(tokens)}}).backward();
    for (const Parameter& weight : model->weights().parameters()) {
      EXPECT_LT(ComputeRelativeError(weight.grad, reference.GetGradient(weight.name)), tolerance)
          << weight.name;
    }
  }
}

TEST_P(QueryLookup, FutureTokensDoNotChangeEarlierLogits) {
  const at::NoGradGuard no_grad;
  const TokenIds tokens = MakeRandomTokens(1, 3 * kSegmentLength + 3);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const auto model = MakeSmallModel(GetParam(), at::kCPU, type);
    const at::Tensor logits = RunSequence(*model, tokens).logits;
    for (int64_t index = 1; index < std::ssize(tokens); ++index) {
      TokenIds changed = tokens;
      for (int32_t& token : changed | std::views::drop(index)) token = (token + 1) % kVocabSize;
      const at::Tensor changed_logits = RunSequence(*model, changed).logits;
      EXPECT_TRUE(changed_logits.slice(0, 0, index).equal(logits.slice(0, 0, index))) << index;
      EXPECT_FALSE(changed_logits[index].equal(logits[index])) << index;
    }
  }
}

// The second sample begins a segment later, and the last segment has unequal samples, of which the
// last layer computes only some rows.
TEST_P(QueryLookup, UnequalSamplesMatchReference) {
  const auto model = MakeSmallModel(GetParam());
  const std::vector<std::vector<Segment::Chunk>> segments = {
      {{.token_count = 5}},
      {{.token_count = 5, .token_offset = 5}, {.token_count = 5, .scored_count = 1}},
      {{.token_count = 2, .scored_count = 1, .token_offset = 10},
       {.token_count = 4, .scored_count = 3, .token_offset = 5}}};
  const std::vector<TokenIds> samples = {MakeRandomTokens(1, 12), MakeRandomTokens(2, 9)};
  CellActivations activations;
  for (size_t i = 0; i < segments.size(); ++i) {
    Segment segment{.chunks = segments[i], .new_sample_count = i < 2, .writes_memory = i < 2};
    for (const auto& [chunk, tokens] : std::views::zip(segments[i], samples)) {
      segment.tokens.append_range(std::span(tokens).subspan(chunk.token_offset, chunk.token_count));
    }
    activations = model->Forward(model->PackSegment(segment), model->all_layers(),
                                 {.state = activations.state}, {});
  }
  const ReferenceModel reference(*model);
  EXPECT_LT(ComputeRelativeError(model->ComputeLogits(activations.head_input),
                                 at::cat({reference.ComputeLogits(samples[0]).slice(0, -1),
                                          reference.ComputeLogits(samples[1]).slice(0, -3)})),
            1e-12);
}

TEST_P(QueryLookup, DecodingWithKvCacheMatchesReference) {
  constexpr int64_t kAnswerLength = 9;
  const at::NoGradGuard no_grad;
  const auto model = MakeSmallModel(GetParam());
  // Tied embeddings would otherwise repeat one token.
  model->weights().FindParameter("final_norm.weight")->master.detach().slice(0, 0, 20).neg_();
  const ReferenceModel reference(*model);
  const TokenIds prompt = MakeRandomTokens(1, 2 * kSegmentLength + 2);
  TokenIds tokens = prompt;
  while (tokens.size() < prompt.size() + kAnswerLength)
    tokens.push_back(reference.ComputeLogits(tokens)[-1].argmax().item<int32_t>());
  const auto is_complete = [](int64_t /*sample_index*/, const TokenIds& answer) {
    return std::ssize(answer) == kAnswerLength;
  };
  EXPECT_EQ(GenerateTokens(*model, RunSequence(*model, prompt).state,
                           {{{prompt.end() - 2, prompt.end()}, 2 * kSegmentLength}}, kVocabSize,
                           kVocabSize, is_complete)[0],
            TokenIds(tokens.end() - kAnswerLength, tokens.end()));
}

INSTANTIATE_TEST_SUITE_P(Camelot, QueryLookup,
                         testing::Values("gpt2_camelot_query", "neox_camelot_query_few",
                                         "qwen3_camelot_query_sliding"),
                         [](const auto& info) { return info.param; });

// A segment of 80 rows is wider than the moving average, and one of 1 row writes nothing.
TEST(Camelot, MovesLearnedPositionsInSegmentsOfAnyLength) {
  for (const int64_t segment_length : {80, 1}) {
    ModelSpec spec = MakeSmallModel("gpt2_camelot_query")->spec();
    spec.segment_length = spec.backbone.max_position_count = segment_length;
    spec.memory.slot_count = 90;
    spec.memory.layer_indices = std::vector<int64_t>{2};
    Model model(spec, at::kCPU, at::kDouble, /*is_trainable=*/true);
    InitializeWeights(model, 1);
    const TokenIds tokens = MakeRandomTokens(1, segment_length + 1);
    const SequenceResult actual = RunSequence(model, tokens);
    EXPECT_EQ(actual.state[Camelot::kCounts].sum().item<int64_t>(),
              (segment_length - 1) * spec.backbone.kv_head_count);
    if (segment_length == 1) continue;
    EXPECT_LT(ComputeRelativeError(actual.logits, ReferenceModel(model).ComputeLogits(tokens)),
              1e-12);
  }
}

MemorySpec GetCamelotSpec(const std::string& family, MemoryOptions options) {
  options.kind = "camelot";
  const BackboneShape shape{.layer_count = 8,
                            .hidden_size = 32,
                            .head_count = 4,
                            .kv_head_count = 4,
                            .intermediate_size = 40,
                            .vocab_size = kVocabSize};
  Architecture backbone = MakeArchitecture(family, shape, kSegmentLength);
  backbone.max_position_count = 600;
  return GetMemorySpec({backbone, options, kSegmentLength});
}

TEST(Camelot, DefaultsDependOnLookupAndPositions) {
  const MemorySpec rotary = GetCamelotSpec("llama", {});
  EXPECT_EQ(rotary.token_counts.context, 4 + kSegmentLength);
  EXPECT_EQ(rotary.settings_digest_text,
            " 2048 0.98 [4, 5, 6, 7] query 8 0 [599, 599, 599, 599] sink=4");
  const MemorySpec learned = GetCamelotSpec("gpt2", {});
  EXPECT_EQ(learned.token_counts.context, 0);
  EXPECT_EQ(learned.settings_digest_text, " 2048 0.98 [4, 5, 6, 7] query 8 -3 [0, 0, 0, 0]");
  EXPECT_USER_ERROR(GetCamelotSpec("gpt2", {.values = {{"distance", int64_t{9}}}}),
                    "distance needs a backbone with rotary positions");
  EXPECT_USER_ERROR(GetCamelotSpec("llama", {.values = {{"penalty", 1.0}}}),
                    "penalty needs a backbone with learned positions");
}

// Saved memories depend on these shapes and texts.
TEST(Camelot, KeyLookupAloneSelectsFormOfPaper) {
  MemoryOptions options{.values = {{"lookup", std::string("key")}}};
  const MemorySpec spec = GetCamelotSpec("llama", options);
  EXPECT_EQ(spec.token_counts.context, 0);
  ASSERT_EQ(spec.states.size(), 8 * Camelot::kStatePartCount);
  EXPECT_EQ(spec.states[0].shape, (std::vector<int64_t>{4, 10000, 8}));
  EXPECT_EQ(spec.settings_digest_text, " 10000 0.93 []");
  options.layer_indices = std::vector<int64_t>{1, 3};
  EXPECT_EQ(GetCamelotSpec("llama", options).settings_digest_text, " 10000 0.93 [1, 3]");
  options.values["neighbors"] = int64_t{2};
  EXPECT_USER_ERROR(GetCamelotSpec("llama", options), "neighbors needs model.memory.lookup=query");
}

TEST(Camelot, DefaultCacheFitsTheBackbonesPositions) {
  const auto count_context_rows = [](const char* kind, int64_t position_count) {
    Architecture backbone = MakeArchitecture("llama", {.vocab_size = 8}, position_count);
    backbone.max_position_count = position_count;
    return GetMemorySpec({backbone, {.kind = kind}, /*segment_length=*/16}).token_counts.context;
  };
  for (const char* kind : {"xl", "camelot"}) {
    EXPECT_EQ(count_context_rows(kind, 100), 4 + 16) << kind;
    EXPECT_EQ(count_context_rows(kind, 32), 4 + 12) << kind;
  }
  EXPECT_EQ(count_context_rows("camelot", 16), 0);
  EXPECT_THROW(count_context_rows("xl", 16), UserError);
  EXPECT_EQ(count_context_rows("armt,camelot", 100), 4 + 16);
}

}  // namespace
}  // namespace baton::test
