#include "trainer/commands/ask_answer.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "data/formats/unicode.h"
#include "trainer/ui/answer_stream.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

// Throws if nobody can receive `text`, so that generation ends even where SIGPIPE is ignored.
void WriteAndFlush(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw UserError("the answer could not be written to standard output: {}", std::strerror(errno));
}

// With a sliding window, the tokens that are reserved for the answer displace the prompt's start.
int64_t GetDefaultTokenLimit(const Evaluator& evaluator, int64_t prompt_size, bool is_chat) {
  constexpr int64_t kMaxDefaultLimit = 1000;
  if (!evaluator.UsesSlidingWindow()) return kMaxDefaultLimit;
  const int64_t window = evaluator.model_setup().config.segment_length();
  // A chat's format starts at its first token, so its answer takes the rest of the window.
  const int64_t limit = is_chat ? std::max(window - prompt_size, window / 4) + 1 : window / 2;
  return std::min(limit, kMaxDefaultLimit);
}

// Warns if a chat model without a memory could not attend to all of the prompt and the answer.
void WarnIfWindowIsExceeded(const Evaluator& evaluator, int64_t prompt_size,
                            const Completion& completion) {
  const ModelSetup& model_setup = evaluator.model_setup();
  const int64_t window = model_setup.config.segment_length();
  if (!GetMemorySpec(model_setup.spec()).states.empty()) return;
  if (completion.prompt_token_count < prompt_size) {
    Log("warning: the model has no memory, and saw only the last {} of the prompt's {} tokens; "
        "raise model.segment from {}",
        completion.prompt_token_count, prompt_size, window);
  } else if (prompt_size + completion.new_token_count > window + 1) {
    Log("warning: the model has no memory, and lost the prompt after {} tokens of the answer; "
        "raise model.segment from {}",
        window + 1 - prompt_size, window);
  }
}

}  // namespace

void PrintAnswer(const Evaluator& evaluator, const PrefilledDocument& document,
                 const std::string& question, std::span<const int32_t> question_ids,
                 const AnswerOptions& options) {
  Sample prompt = document.remainder;
  prompt.Append(question_ids);
  const int64_t prompt_size = document.token_count() + std::ssize(question_ids);
  const bool is_chat = options.decoding.chat_format != nullptr;
  const bool is_classifier = evaluator.model_setup().backbone.head_kind() == HeadKind::kClassifier;
  const auto generate_answer = [&](int64_t token_limit, const DecodingOptions& decoding) {
    return evaluator.GenerateAnswers(
        {&prompt, 1}, {&token_limit, 1}, 1,
        is_classifier ? MakeProgressCallback("reading", prompt.size()) : nullptr, document.history,
        /*snapshot_path=*/"", decoding)[0];
  };

  int64_t token_limit =
      options.max_tokens.value_or(GetDefaultTokenLimit(evaluator, prompt_size, is_chat));
  std::optional<Completion> completion;
  // A plain answer is usually short, and a short limit leaves more of a sliding window for the
  // prompt. This attempt may be discarded, so it isn't streamed; discarding would bias a sample.
  if (!options.max_tokens && !is_chat && evaluator.UsesSlidingWindow() &&
      options.decoding.temperature == 0) {
    const int64_t short_limit = GetDecodeLimit({}, kAuto);
    token_limit = std::max(token_limit, short_limit);
    if (prompt.size() + token_limit > evaluator.model_setup().config.segment_length() + 1) {
      completion = generate_answer(short_limit, options.decoding);
      if (completion->is_truncated && token_limit > short_limit) completion.reset();
    }
  }
  AnswerStream stream(/*is_single_line=*/!is_chat);
  if (!completion) {
    DecodingOptions decoding = options.decoding;
    if (!options.json) {
      decoding.on_partial_answer = [&](const std::string& text) {
        WriteAndFlush(stream.TakeIncrement(text, /*is_final=*/false));
      };
    }
    completion = generate_answer(token_limit, decoding);
  }

  if (!completion->text) {
    if (stream.has_output()) WriteAndFlush("\n");
    throw UserError("there is no answer, because {}", kNonFiniteMessage);
  }
  WriteAndFlush(options.json ? FormatJsonLine({{"question", ReplaceInvalidUtf8(question)},
                                               {"answer", ReplaceInvalidUtf8(*completion->text)}})
                             : stream.TakeIncrement(*completion->text, /*is_final=*/true) + "\n");
  if (completion->is_truncated)
    Log("the answer was cut after {} tokens; raise --max-tokens for more", token_limit);
  if (is_chat) WarnIfWindowIsExceeded(evaluator, prompt_size, *completion);
}

}  // namespace baton
