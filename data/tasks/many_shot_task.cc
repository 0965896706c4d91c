// The task `manyshot`: many-shot in-context classification. A demonstration is three words of a
// class and the class's label, and the question is three words alone:
//
//   context    goat cow mule: Ruth      question   pig goat horse:
//              zinc tin gold: Leo       answer     Ruth
//
// Each sample assigns the labels anew, so only its demonstrations determine the answer.
#include <algorithm>
#include <array>
#include <format>
#include <ranges>

#include "base/error.h"
#include "base/strings.h"
#include "data/tasks/many_shot_words.h"
#include "data/tasks/task.h"
#include "data/tokenizer/bpe_trainer.h"

namespace baton {
namespace {

using Words = std::vector<std::string_view>;

constexpr int64_t kClassCount = std::ssize(kManyShotClasses);
constexpr int64_t kWordsPerInput = 3;
constexpr int64_t kMaxLength = 1'000'000;

// Returns `count` distinct elements of `items`, in random order.
template <typename Item>
std::vector<Item> DrawWithoutReplacement(std::vector<Item> items, int64_t count, Rng& rng) {
  for (int64_t i = 0; i < count; ++i)
    std::swap(items[i], items[rng.NextInt(i, std::ssize(items) - 1)]);
  items.resize(count);
  return items;
}

Words DrawInput(int64_t class_index, Rng& rng) {
  return DrawWithoutReplacement(SplitString(kManyShotClasses[class_index], ' '), kWordsPerInput,
                                rng);
}

std::string FormatInput(const Words& words) { return std::format(" {}:", JoinStrings(words, " ")); }

class ManyShotTask : public Task {
 public:
  explicit ManyShotTask(const TaskContext& context)
      : special_tokens_(context.special_tokens),
        tokenizer_(context.tokenizer),
        mode_(context.mode) {
    int64_t max_word_tokens = 0;
    for (const std::string_view words : kManyShotClasses)
      max_word_tokens = std::max(max_word_tokens, CountMaxWordTokens(words));
    // Besides the words: a colon, and either a line break or GEN and EOS.
    max_line_tokens_ = kWordsPerInput * max_word_tokens + CountMaxWordTokens(kManyShotLabels) + 3;
  }

  // BOS, one demonstration, and the question with its answer.
  int64_t GetMinTokenBudget() const override { return 1 + 2 * max_line_tokens_; }
  Coverage GetTrainingCoverage(int64_t token_budget) const override {
    return {token_budget >= GetMinTokenBudget() ? 1 : 0, 1};
  }

  Sample MakeTrainingSample(const StageSampling& stage, int64_t segment_count,
                            Rng& rng) const override {
    Question question = MakeQuestion(segment_count * stage.segment_length - max_line_tokens_, rng);
    question.prompt.AppendLabels(EncodeLabel(question.target));
    return question.prompt;
  }

  Question MakeValidationQuestion(const StageSampling& stage, int64_t /*index*/,
                                  Rng& rng) const override {
    return MakeQuestion(stage.segment_count * stage.segment_length - max_line_tokens_, rng);
  }

  Coverage GetEvalCoverage(int64_t length) const override {
    const int64_t count =
        length == 0 || (length > max_line_tokens_ && length <= kMaxLength) ? 1 : 0;
    return {count, count};
  }

  Question MakeEvalQuestion(int64_t length, int64_t /*index*/, Rng& rng) const override {
    ReseedForTestSplit(mode_, rng);
    return MakeQuestion(length, rng);
  }

 private:
  int64_t CountMaxWordTokens(std::string_view words) const {
    return std::ranges::max(
        SplitString(words, ' ') | std::views::transform([&](std::string_view word) {
          return std::ssize(tokenizer_.EncodeContinuation(std::format(" {}", word)));
        }));
  }

  // A decoder writes the label as the demonstrations do, after a space.
  std::vector<int32_t> EncodeLabel(const std::string& label) const {
    return special_tokens_.EncodeAnswer(special_tokens_.classes.empty() ? " " + label : label,
                                        tokenizer_);
  }

  // The context has as many demonstrations as fit `length` tokens, or one of each class if `length`
  // is 0. They come in rounds, each of which has every class once, in random order.
  Question MakeQuestion(int64_t length, Rng& rng) const {
    const Words labels =
        DrawWithoutReplacement(SplitString(kManyShotLabels, ' '), kClassCount, rng);
    const int64_t query_class = rng.NextIndex(kClassCount);
    const Words query = DrawInput(query_class, rng);
    Sample prompt(special_tokens_.PrependBos({}), 0);
    auto round = std::ranges::to<std::vector>(std::views::iota(int64_t{0}, kClassCount));
    for (int64_t i = 0; length > 0 || i < kClassCount; ++i) {
      if (i % kClassCount == 0) round = DrawWithoutReplacement(round, kClassCount, rng);
      const int64_t class_index = round[i % kClassCount];
      Words input = DrawInput(class_index, rng);
      while (std::ranges::is_permutation(input, query)) input = DrawInput(class_index, rng);
      const std::vector<int32_t> line = tokenizer_.EncodeContinuation(
          std::format("{} {}\n", FormatInput(input), labels[class_index]));
      if (length > 0 && prompt.size() + std::ssize(line) > length) break;
      prompt.Append(line);
    }
    Question question{.task = "manyshot",
                      .text = FormatInput(query),
                      .target = std::string(labels[query_class]),
                      .context_length = prompt.size(),
                      .trims_output = true};
    prompt.Append(special_tokens_.EncodeQuestion(question.text, tokenizer_));
    question.target_tokens = EncodeLabel(question.target);
    question.prompt = std::move(prompt);
    question.min_decode_tokens = std::ssize(EncodeLabel(question.target));
    return question;
  }

  SpecialTokens special_tokens_;
  Tokenizer tokenizer_;
  DatasetMode mode_;
  // An upper bound for a demonstration, and for a question with its answer.
  int64_t max_line_tokens_ = 0;
};

std::unique_ptr<Task> CreateTask(const std::string& name, TaskContext& context) {
  context.notes.push_back(name + ": built-in, generated for each sample");
  return std::make_unique<ManyShotTask>(context);
}

void AddTokenizerText(const std::string& /*name*/, const DataOptions& /*options*/,
                      const DataCache& /*cache*/, BpeTrainer& trainer) {
  for (const std::string_view words : kManyShotClasses)
    trainer.AddRequiredWords(std::format(" {}", words));
  trainer.AddRequiredWords(std::format(" {}", kManyShotLabels));
}

std::set<std::string> CollectClasses(const std::string& /*name*/, const DataOptions& /*options*/,
                                     const DataCache& /*cache*/) {
  std::set<std::string> labels;
  for (const std::string_view label : SplitString(kManyShotLabels, ' ')) labels.emplace(label);
  return labels;
}

}  // namespace

TaskFamily GetManyShotTaskFamily() { return {CreateTask, AddTokenizerText, CollectClasses}; }

}  // namespace baton
