#include "trainer/eval/answer_decoding.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "data/chat/chat_format.h"
#include "trainer/eval/nucleus_sampling.h"

namespace baton {
namespace {

TokenSelector MakeTokenSelector(const DecodingOptions& options) {
  if (options.temperature == 0) return FindArgmaxIds;
  return [&options, rng = Rng(options.seed)](const at::Tensor& logits) mutable {
    // Subtracting the maximum first keeps a low temperature from overflowing.
    const at::Tensor max_logits = logits.amax(1, /*keepdim=*/true);
    const at::Tensor weights =
        (logits.to(at::kDouble) - max_logits).div_(options.temperature).exp_().cpu().contiguous();
    TokenIds ids;
    for (int64_t row = 0; row < weights.size(0); ++row) {
      const std::span row_weights(weights[row].const_data_ptr<double>(), weights.size(1));
      ids.push_back(max_logits[row].isfinite().item<bool>()
                        ? SampleNucleus(row_weights, options.top_p, rng)
                        : kNonFiniteToken);
    }
    return ids;
  };
}

// Returns the log-probability of each of `targets` after `segments`. It decodes as for an answer,
// with the target's tokens in place of the argmax, so a target may continue into later segments.
std::vector<double> ComputeTargetLogProbabilities(const Model& model, const MemoryState& state,
                                                  const std::vector<PartialSegment>& segments,
                                                  const std::vector<TokenIds>& targets) {
  std::vector<double> sums(targets.size());
  std::vector<size_t> unfinished_rows(targets.size());
  std::ranges::iota(unfinished_rows, 0);
  size_t position = 0;
  const auto select_targets = [&](const at::Tensor& logits) {
    std::erase_if(unfinished_rows,
                  [&](size_t row) { return position > 0 && position >= targets[row].size(); });
    TokenIds ids;
    for (const size_t row : unfinished_rows)
      ids.push_back(targets[row].empty() ? 0 : targets[row][position]);
    const at::Tensor indices = at::tensor(ids).to(logits.device(), at::kLong).unsqueeze(1);
    const at::Tensor values = logits.log_softmax(1, at::kDouble).gather(1, indices).cpu();
    for (const double* value = values.const_data_ptr<double>(); const size_t row : unfinished_rows)
      sums[row] += *value++;
    ++position;
    return ids;
  };
  const Architecture& backbone = model.spec().backbone;
  if (backbone.head_kind() == HeadKind::kClassifier) {
    ClassifySegments(model, state, segments, select_targets);
  } else {
    const auto is_complete = [&](int64_t row, const TokenIds& answer) {
      return answer.size() >= targets[row].size();
    };
    GenerateTokens(model, state, segments, /*eos_id=*/-1, backbone.vocab_size, is_complete,
                   select_targets);
  }
  for (size_t row = 0; row < targets.size(); ++row) {
    if (targets[row].empty()) sums[row] = NAN;
  }
  return sums;
}

}  // namespace

std::vector<Completion> DecodeAnswers(const Model& model, const MemoryState& state,
                                      const std::vector<PartialSegment>& segments,
                                      std::span<const int64_t> max_new_tokens,
                                      const Tokenizer& tokenizer,
                                      const SpecialTokens& special_tokens,
                                      const DecodingOptions& options) {
  const ChatFormat* chat_format = options.chat_format.get();
  const auto has_ended = [&](const TokenIds& answer) {
    if (special_tokens.IsEos(answer.back())) return true;
    if (chat_format != nullptr)
      return std::ranges::contains(chat_format->stop_tokens(), answer.back());
    return special_tokens.is_plain() && SpecialTokens::HasCompleteLine(answer, tokenizer);
  };
  const auto decode_text = [&](const TokenIds& answer) {
    if (chat_format == nullptr) return special_tokens.DecodeAnswer(answer, tokenizer);
    const size_t stop_token_count = !answer.empty() && has_ended(answer) ? 1 : 0;
    return chat_format->DecodeAnswer(std::span(answer).first(answer.size() - stop_token_count),
                                     tokenizer);
  };
  const auto is_complete = [&](int64_t row, const TokenIds& answer) {
    if (options.on_partial_answer) options.on_partial_answer(decode_text(answer));
    return std::ssize(answer) == max_new_tokens[row] || has_ended(answer);
  };

  const bool is_classifier = model.spec().backbone.head_kind() == HeadKind::kClassifier;
  std::vector<TokenIds> outputs;
  if (is_classifier) {
    for (const int32_t class_index : ClassifySegments(model, state, segments))
      outputs.push_back({class_index});
  } else {
    outputs = GenerateTokens(model, state, segments, special_tokens.eos, tokenizer.vocab_size(),
                             is_complete, MakeTokenSelector(options));
  }
  std::vector<Completion> completions(outputs.size());
  for (size_t row = 0; row < outputs.size(); ++row) {
    const TokenIds& output = outputs[row];
    if (!output.empty() && output.back() == kNonFiniteToken) continue;
    completions[row] = {.text = decode_text(output),
                        .is_truncated = !is_classifier &&
                                        std::ssize(output) == max_new_tokens[row] &&
                                        !has_ended(output),
                        .prompt_token_count = std::ssize(segments[row].tokens),
                        .new_token_count = std::ssize(output)};
  }
  if (options.targets.empty()) return completions;
  const std::vector<double> log_probabilities =
      ComputeTargetLogProbabilities(model, state, segments, options.targets);
  for (size_t row = 0; row < completions.size(); ++row)
    completions[row].target_log_probability = log_probabilities[row];
  return completions;
}

}  // namespace baton
