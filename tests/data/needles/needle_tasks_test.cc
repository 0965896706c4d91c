#include <format>
#include <set>

#include "base/strings.h"
#include "data/mix.h"
#include "data/needles/needle_words.h"
#include "tests/data/needles/needle_solver.h"

namespace baton::test {
namespace {

constexpr std::array kNeedleTasks = {"passkey", "multikey", "variables"};

class NeedleTaskTest : public testing::Test {
 protected:
  static const Tokenizer& GetTokenizer() {
    static const Tokenizer tokenizer =
        TrainTokenizer({.tasks = ParseTasks("passkey,multikey,variables")});
    return tokenizer;
  }
  TrainingData MakeTrainingData() const { return {options_, GetTokenizer(), special_tokens_}; }
  TestData MakeTestData(DatasetMode mode = DatasetMode::kTest, int64_t segment_length = 0) const {
    return {options_, GetTokenizer(), special_tokens_, mode, {.segment_length = segment_length}};
  }
  static std::string DecodeRange(const Sample& sample, TokenRange range) {
    std::vector<int32_t> ids(range.end - range.begin);
    sample.Read(range.begin, ids);
    return GetTokenizer().Decode(ids);
  }
  static double GetDepth(const Question& question) {
    return 1.0 * question.prompt.fact_ranges().at(question.deciding_fact_index).begin /
           question.context_length;
  }
  // Compares the target and the deciding fact with the solver's, and returns its solution.
  static NeedleSolution CheckQuestion(const Question& question) {
    const Sample& prompt = question.prompt;
    NeedleSolution solution = SolveNeedlePrompt(DecodeRange(prompt, {0, prompt.size()}));
    EXPECT_EQ(question.target, solution.answer);
    EXPECT_EQ(Trim(DecodeRange(prompt, prompt.fact_ranges().at(question.deciding_fact_index))),
              solution.deciding_fact);
    EXPECT_THAT(DecodeRange(prompt, {question.context_length, prompt.size()}),
                testing::StartsWith("\n" + question.text));
    const AnswerScore score = ScoreAnswer(question, solution.answer);
    EXPECT_TRUE(score.is_exact_match && score.recall == 1);
    EXPECT_GE(GetDecodeLimit(question, 1), std::ssize(question.target_tokens));
    return solution;
  }

  DataOptions options_{.tasks = ParseTasks("passkey,multikey,variables")};
  SpecialTokens special_tokens_ = FindSpecialTokens(GetTokenizer());
};

TEST_F(NeedleTaskTest, SolverAgreesForEveryHaystackAndLength) {
  options_.chain_count = 3;
  options_.hop_count = 2;
  for (const HaystackKind kind :
       {HaystackKind::kRepeat, HaystackKind::kNoise, HaystackKind::kNeedles}) {
    options_.haystack = kind;
    const TestData data = MakeTestData();
    for (const auto& [task, fact_count] :
         {std::pair("passkey", 1), {"multikey", 4}, {"variables", 9}}) {
      for (int64_t index = 0; index < 15; ++index) {
        const int64_t length = std::array{0, 200, 1500}[index % 3];
        SCOPED_TRACE(std::format("{} {} in haystack {}", task, index, std::to_underlying(kind)));
        const Question question = data.MakeQuestion(task, length, index);
        EXPECT_TRUE(length == 0 || question.context_length == length);
        EXPECT_EQ(std::ssize(question.prompt.fact_ranges()), fact_count);
        const int64_t statement_count = CheckQuestion(question).statement_count;
        EXPECT_TRUE(statement_count == fact_count || kind == HaystackKind::kNeedles);
      }
    }
  }
}

TEST_F(NeedleTaskTest, PlainPromptsSupportUuidsAndHaveAnExample) {
  special_tokens_ = FindPlainSpecialTokens(GetTokenizer(), std::nullopt);
  special_tokens_.bos = special_tokens_.eos;
  options_.key_type = NeedleKeyType::kUuids;
  options_.value_type = NeedleValueType::kUuids;
  options_.haystack = HaystackKind::kNeedles;
  const TestData data = MakeTestData();
  const Question question = data.MakeQuestion("multikey", 2000, 0);
  EXPECT_GT(CheckQuestion(question).statement_count, 20);
  EXPECT_THAT(question.target, testing::MatchesRegex("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab]"
                                                     "[0-9a-f]{3}-[0-9a-f]{12}"));
  EXPECT_EQ(question.prompt.ReadAllTokens().front(), *special_tokens_.bos);
  const Question variables = data.MakeQuestion("variables", 500, 0);
  EXPECT_EQ(CheckQuestion(variables).statement_count, 5);
  EXPECT_THAT(DecodeRange(variables.prompt, {0, 500}), testing::HasSubstr("they are: QXB MJD"));
}

TEST_F(NeedleTaskTest, LongContextsOwnOnlyTheirFacts) {
  for (const char* task : kNeedleTasks) {
    const Question question = MakeTestData().MakeQuestion(task, 1'000'000'000, 0);
    EXPECT_EQ(question.context_length, 1'000'000'000);
    EXPECT_LT(question.prompt.owned_token_count(), 250);
    EXPECT_NEAR(GetDepth(question), 0.5, 1e-6);
  }
  // This length needs keys of three words, and more lines than the haystack stores offsets for.
  options_.haystack = HaystackKind::kNeedles;
  const Question question = MakeTestData().MakeQuestion("multikey", 400'000, 1);
  EXPECT_LT(question.prompt.owned_token_count(), 250);
  EXPECT_GT(CheckQuestion(question).statement_count, 10'000);
  const std::vector<int32_t> ids = question.prompt.ReadAllTokens();
  for (int64_t begin = 300'000; begin < 300'200; begin += 7) {
    EXPECT_EQ(DecodeRange(question.prompt, {begin, begin + 7}),
              GetTokenizer().Decode(std::span(ids).subspan(begin, 7)));
  }
}

TEST_F(NeedleTaskTest, EveryPrefixCoversTheFifthsEvenly) {
  const TestData data = MakeTestData(DatasetMode::kTest, /*segment_length=*/64);
  for (const char* task : kNeedleTasks) {
    std::array<int, 5> counts{};
    std::set<int64_t> lengths;
    for (int64_t index = 0; index < 200; ++index) {
      const Question question = data.MakeQuestion(task, 1000, index);
      ++counts.at(static_cast<size_t>(GetDepth(question) * 5));
      ASSERT_LE(std::ranges::max(counts) - std::ranges::min(counts), 1) << task << " " << index;
      EXPECT_NEAR(question.context_length, 1000, 32);
      lengths.insert(question.context_length);
    }
    EXPECT_EQ(lengths.size(), 64U);
  }
}

TEST_F(NeedleTaskTest, SpanConfinesAllFacts) {
  options_.fact_range = {0.5, 0.75};
  const TestData data = MakeTestData();
  const TrainingData training_data = MakeTrainingData();
  for (int64_t index = 0; index < 30; ++index) {
    for (const Sample& sample :
         {data.MakeQuestion(kNeedleTasks[index % 3], 20'000, index).prompt,
          training_data.MakeTrainingSample({20, 1000, false}, 1, 0, index)}) {
      EXPECT_GT(sample.fact_ranges().front().begin, 9900);
      EXPECT_LT(sample.fact_ranges().back().end, 15'100);
    }
  }
}

TEST_F(NeedleTaskTest, TrainingSamplesEndInTheLastSegmentFromTheFirstActiveStage) {
  for (const char* task : kNeedleTasks) {
    options_.tasks = ParseTasks(task);
    const TrainingData data = MakeTrainingData();
    EXPECT_USER_ERROR(data.ValidateStages({{8, 2}}), "fits no stage");
    const int64_t min_count = data.GetTaskEligibility({8, 1})[0].min_segment_count;
    for (int64_t index = 0; index < 40; ++index) {
      const StageSampling stage{8, min_count + index % 2 * 20, false};
      const Sample sample = data.MakeTrainingSample(stage, 1, 0, index);
      EXPECT_EQ(CeilDivide(sample.size() - 1, 8), stage.segment_count);
      const TokenRange labels = sample.label_ranges().at(0);
      EXPECT_EQ(DecodeRange(sample, labels),
                std::format(" {}<|endoftext|>",
                            SolveNeedlePrompt(DecodeRange(sample, {0, labels.begin})).answer));
      const Question question = data.MakeValidationQuestion(stage, task, index);
      CheckQuestion(question);
      EXPECT_EQ(CeilDivide(question.prompt.size() + std::ssize(question.target_tokens) - 1, 8),
                stage.segment_count);
    }
    EXPECT_EQ(MakeTestData().GetCoverage(task, 20).fitting_count, 0);
  }
}

TEST_F(NeedleTaskTest, SplitsShareNoPassKey) {
  options_.tasks = ParseTasks("passkey");
  const TrainingData training = MakeTrainingData();
  const TestData held_out = MakeTestData(DatasetMode::kHeldOut);
  const TestData test = MakeTestData();
  std::map<std::string, std::set<int>> splits_by_key;
  for (int64_t index = 0; index < 2000; ++index) {
    const Sample sample = training.MakeTrainingSample({64, 1}, 1, 0, index);
    const TokenRange labels = sample.label_ranges().at(0);
    splits_by_key[DecodeRange(sample, {labels.begin + 1, labels.end - 1})].insert(0);
    splits_by_key[training.MakeValidationQuestion({64, 1}, "passkey", index).target].insert(1);
    splits_by_key[held_out.MakeQuestion("passkey", 0, index).target].insert(1);
    splits_by_key[test.MakeQuestion("passkey", 0, index).target].insert(2);
  }
  EXPECT_GT(splits_by_key.size(), 6000U);
  for (const auto& [key, splits] : splits_by_key) EXPECT_EQ(splits.size(), 1U) << key;
}

TEST_F(NeedleTaskTest, TrainedTokenizerEncodesDigitsSinglyAndKeyWordsWhole) {
  // The built-in noise has years, which other tasks' tokenizers merge.
  EXPECT_EQ(GetTokenizer().Encode(" 1812").size(), 5U);
  EXPECT_LT(TrainTokenizer({}).Encode(" 1812").size(), 5U);
  for (const auto& [prefix, list] : {std::pair(" ", kNeedleAdjectives), {"", kNeedleNouns}}) {
    const std::vector<std::string_view> words = SplitString(list, ' ');
    EXPECT_EQ(words.size(), 1U << kNeedleWordBits);
    for (const std::string_view word : words) {
      EXPECT_EQ(GetTokenizer().Encode(std::format("{}{}", prefix, word)).size(), 1U) << word;
      const auto has_word_at_end = [&](std::string_view other) {
        return other.starts_with(word) || other.ends_with(word);
      };
      EXPECT_EQ(std::ranges::count_if(words, has_word_at_end), 1) << word;
    }
  }
}

TEST_F(NeedleTaskTest, SupportsQuestionFirstAndRefusesClassifiers) {
  options_.question_first = true;
  const Question question = MakeTestData().MakeQuestion("multikey", 300, 0);
  CheckQuestion(question);
  EXPECT_THAT(DecodeRange(question.prompt, {0, 300}),
              testing::StartsWith(question.text.substr(0, question.text.find('?') + 1)));
  EXPECT_USER_ERROR(CollectAnswerClasses(options_), "passkey needs a decoder");
  special_tokens_ = {.classes = {"no", "yes"}};
  EXPECT_USER_ERROR(MakeTestData(), "passkey needs a decoder");
}

}  // namespace
}  // namespace baton::test
