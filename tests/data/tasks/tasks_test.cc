#include <format>
#include <map>
#include <regex>
#include <set>

#include "base/strings.h"
#include "data/babi/solver.h"
#include "data/babi/story_variants.h"
#include "data/mix.h"
#include "data/tasks/many_shot_words.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class TaskFamilyTest : public testing::Test {
 protected:
  TrainingData MakeTrainingData() const { return {options_, tokenizer_, special_tokens_}; }
  TestData MakeTestData(DatasetMode mode = DatasetMode::kTest) const {
    return {options_, tokenizer_, special_tokens_, mode, {.default_text_length = 50}};
  }

  std::string DecodeSample(const Sample& sample) const {
    return tokenizer_.Decode(sample.ReadAllTokens());
  }
  // Returns the text before the labels, and the text of the labels.
  std::pair<std::string, std::string> SplitPromptAndLabels(const Sample& sample) const {
    const std::vector<int32_t> ids = sample.ReadAllTokens();
    return {tokenizer_.Decode(std::span(ids).first(ids.size() - sample.label_count())),
            tokenizer_.Decode(std::span(ids).last(sample.label_count()))};
  }

  TemporaryDirectory scratch_;
  DataOptions options_{.cache_directory = scratch_.path() / "cache"};
  Tokenizer tokenizer_ = MakeByteTokenizer();
  SpecialTokens special_tokens_ = FindSpecialTokens(tokenizer_);
};

TEST_F(TaskFamilyTest, SymbolsFillTheSegmentsUpToMaxSymbols) {
  for (const auto& [name, segment_count, symbols] :
       {std::tuple("copy", 9, 24), {"copy", 2, 5}, {"copy", 99, 24}, {"reverse", 3, 12}}) {
    options_.tasks = ParseTasks(name);
    const auto [prompt, completion] = SplitPromptAndLabels(
        MakeTrainingData().MakeTrainingSample({8, segment_count, false}, 1, 0, 0));
    const std::string digits = prompt.substr(0, symbols);
    EXPECT_EQ(prompt, digits + "<|gen|>");
    EXPECT_EQ(completion, options_.tasks[0].name == "copy"
                              ? digits + digits
                              : std::string(digits.rbegin(), digits.rend()));
  }
  EXPECT_EQ(MakeTestData().MakeQuestion("reverse", 100, 0).target.size(), 100);
}

TEST_F(TaskFamilyTest, StageCapsTheProblemSize) {
  options_.tasks = ParseTasks("retrieval");
  options_.max_pairs = 6;
  const TrainingData data = MakeTrainingData();
  for (const auto& [segment_length, max_symbols, pairs] :
       {std::tuple(99, 2, 2), {99, 0, 6}, {99, 9, 6}, {8, 5, 3}}) {
    const StageSampling stage{.segment_length = segment_length, .max_symbols = max_symbols};
    EXPECT_EQ(SplitPromptAndLabels(data.MakeTrainingSample(stage, 1, 0, 0)).first.find("<|gen|>"),
              2 * pairs + 1);
    EXPECT_EQ(data.MakeValidationQuestion(stage, "retrieval", 0).context_length, 2 * pairs);
  }
}

TEST_F(TaskFamilyTest, HeldOutAndTestProblemsDiffer) {
  for (const char* name :
       {"copy", "reverse", "retrieval", "quadratic", "remember", "rewrite", "manyshot"}) {
    options_.tasks = ParseTasks(name);
    const TestData held_out = MakeTestData(DatasetMode::kHeldOut);
    const TestData test = MakeTestData();
    std::set<std::string> held_out_prompts;
    for (int index = 0; index < 100; ++index)
      held_out_prompts.insert(DecodeSample(held_out.MakeQuestion(name, 0, index).prompt));
    for (int index = 0; index < 100; ++index)
      EXPECT_FALSE(
          held_out_prompts.contains(DecodeSample(test.MakeQuestion(name, 0, index).prompt)))
          << name;
  }
}

TEST_F(TaskFamilyTest, RetrievalQueriesAUniqueKey) {
  options_.tasks = ParseTasks("retrieval");
  const TestData data = MakeTestData();
  for (int index = 0; index < 200; ++index) {
    const Question question = data.MakeQuestion("retrieval", index % 2 * 52, index);
    const std::string pairs = DecodeSample(question.prompt).substr(0, question.context_length);
    EXPECT_EQ(pairs.size(), index % 2 == 0 ? 8 : 52);
    EXPECT_EQ(pairs.find(question.text), pairs.rfind(question.text));
    EXPECT_EQ(pairs.substr(pairs.find(question.text) + 1, 1), question.target);
  }
  EXPECT_EQ(data.GetCoverage("retrieval", 54).fitting_count, 0);
}

TEST_F(TaskFamilyTest, PairTasksAnswerWithTheLatestValue) {
  options_.tasks = ParseTasks("remember,rewrite");
  options_.value_length = 2;
  const TestData data = MakeTestData();
  const std::regex pair_format("[0-9a-f]{3}:[0-9a-f]{2}");
  for (const auto& [task, length, pair_count, key_count] : {std::tuple("remember", 0, 4, 4),
                                                            {"remember", 500, 500, 500},
                                                            {"rewrite", 2, 2, 1},
                                                            {"rewrite", 500, 500, 16}}) {
    std::set<size_t> query_offsets;
    for (int index = 0; index < 20; ++index) {
      const Question question = data.MakeQuestion(task, length, index);
      const std::string prompt = DecodeSample(question.prompt);
      std::vector<std::string_view> pairs = SplitString(prompt, ',');
      EXPECT_EQ(pairs.back(), question.text + "<|gen|>");
      pairs.pop_back();
      ASSERT_EQ(pairs.size(), pair_count);
      ASSERT_TRUE(std::regex_match(std::string(pairs[0]), pair_format)) << pairs[0];
      std::map<std::string_view, std::string_view> values;
      for (const std::string_view pair : pairs) values[pair.substr(0, 4)] = pair.substr(4);
      EXPECT_EQ(values.size(), key_count) << task;
      EXPECT_EQ(values.at(question.text), question.target) << task;
      query_offsets.insert(prompt.rfind(question.text, question.context_length - 1));
    }
    EXPECT_GE(query_offsets.size(), std::min(key_count, 3)) << task;
  }
}

TEST_F(TaskFamilyTest, PairsFillTheSegmentsWithOneTokenPerSymbol) {
  // This tokenizer merges any two hexadecimal digits that are both letters or both numbers.
  BpeTrainer trainer;
  for (int byte = 0; byte < 256; ++byte) trainer.AddRequiredWords(std::format("{:02x}", byte));
  tokenizer_ = trainer.Train(1000);
  ASSERT_EQ(tokenizer_.Encode("42").size(), 1);
  special_tokens_ = FindSpecialTokens(tokenizer_);
  options_.tasks = ParseTasks("remember");
  options_.max_pairs = 20;
  options_.value_length = 2;
  const TrainingData data = MakeTrainingData();
  for (const auto& [segment_count, max_symbols, pair_count] :
       {std::tuple(2, 0, 1), {9, 0, 8}, {9, 3, 3}, {99, 0, 20}}) {
    const Sample sample =
        data.MakeTrainingSample({7, segment_count, false, 0, 0, {}, max_symbols}, 1, 0, 0);
    EXPECT_EQ(sample.size(), 7 * (pair_count + 1));
    EXPECT_EQ(DecodeSample(sample).size(), sample.size() - 1 + kGenToken.size());
    EXPECT_EQ(sample.label_count(), 2);
  }
}

TEST_F(TaskFamilyTest, MorePairsThanDistinctKeysAreRefused) {
  options_.tasks = ParseTasks("remember");
  options_.key_length = 1;
  options_.max_pairs = 16;
  EXPECT_EQ(MakeTestData().MakeQuestion("remember", 0, 0).context_length, 16 * 4);
  EXPECT_EQ(MakeTestData().GetCoverage("remember", 17).fitting_count, 0);
  EXPECT_USER_ERROR(
      TestData(options_, tokenizer_, special_tokens_, DatasetMode::kTest, {.lengths = {16, 17}}),
      "17 distinct keys for an evaluation length, but data.key_symbols = 1 gives only 16");
  options_.max_pairs = 27;
  EXPECT_USER_ERROR(MakeTrainingData(), "remember needs 27 distinct keys for data.pairs");
  options_.tasks = ParseTasks("retrieval");
  EXPECT_USER_ERROR(MakeTrainingData(), "data.pairs is 27, but retrieval has only 26");
  options_.tasks = ParseTasks("rewrite");
  EXPECT_EQ(MakeTestData().MakeQuestion("rewrite", 0, 0).context_length, 27 * 4);
}

TEST_F(TaskFamilyTest, ManyShotLabelsAreConsistentWithinASampleOnly) {
  std::map<std::string_view, size_t> class_by_word;
  for (size_t i = 0; i < kManyShotClasses.size(); ++i) {
    for (const std::string_view word : SplitString(kManyShotClasses[i], ' '))
      ASSERT_TRUE(class_by_word.emplace(word, i).second) << word;
  }
  options_.tasks = ParseTasks("manyshot");
  special_tokens_ = FindPlainSpecialTokens(tokenizer_, std::nullopt);
  const TestData data = MakeTestData();
  std::set<std::string> first_class_labels;
  for (int index = 0; index < 30; ++index) {
    const int64_t length = index == 0 ? 0 : 8000;
    const Question question = data.MakeQuestion("manyshot", length, index);
    const std::string text = DecodeSample(question.prompt) + " " + question.target;
    const std::vector<std::string_view> lines = SplitString(text, '\n');
    if (length == 0) {
      EXPECT_EQ(lines.size(), 32 + 1);
    } else {
      EXPECT_THAT(length - question.context_length,
                  testing::AllOf(testing::Ge(0), testing::Lt(50)));
    }
    std::map<size_t, std::string_view> label_by_class;
    std::set<std::string_view> labels;
    std::vector<std::set<std::string_view>> inputs;
    for (const std::string_view line : lines) {
      const std::vector<std::string_view> words =
          SplitString(line.substr(1, line.find(':') - 1), ' ');
      const std::string_view label = line.substr(line.find(':') + 2);
      for (const std::string_view word : words)
        EXPECT_EQ(label_by_class.try_emplace(class_by_word.at(word), label).first->second, label);
      labels.insert(label);
      EXPECT_EQ(inputs.emplace_back(words.begin(), words.end()).size(), 3);
    }
    EXPECT_EQ(labels.size(), 32);
    EXPECT_EQ(std::ranges::count(inputs, inputs.back()), 1)
        << "a demonstration has the query's words";
    first_class_labels.emplace(label_by_class.at(0));
  }
  EXPECT_GT(first_class_labels.size(), 12);
}

TEST_F(TaskFamilyTest, ManyShotTrainingSamplesFitTheirSegments) {
  options_.tasks = ParseTasks("manyshot");
  tokenizer_ = TrainTokenizer(options_);
  special_tokens_ = FindSpecialTokens(tokenizer_);
  const TrainingData data = MakeTrainingData();
  for (int64_t segment_length = 15; segment_length < 60; ++segment_length) {
    const Sample sample = data.MakeTrainingSample({segment_length, 1}, 1, 0, segment_length);
    EXPECT_LE(sample.size() - 1, segment_length);
    const auto [prompt, labels] = SplitPromptAndLabels(sample);
    EXPECT_THAT(prompt, testing::AllOf(HasSubstr("\n"), testing::EndsWith(":<|gen|>")));
    EXPECT_THAT(labels, testing::MatchesRegex(R"( [A-Z][a-z]+<\|endoftext\|>)"));
  }
}

TEST_F(TaskFamilyTest, QuadraticRootsAreCorrectAndSplitsAreDisjoint) {
  options_.tasks = ParseTasks("quadratic");
  const TrainingData training = MakeTrainingData();
  const TestData test = MakeTestData();
  const std::regex equation(R"((-?\d+)\*x\^2([-+]\d+)\*x([-+]\d+)=0_*<\|gen\|>)");
  std::set<std::string> trained;
  int unsolvable_count = 0;
  for (int index = 0; index < 3000; ++index) {
    const auto [prompt, completion] =
        SplitPromptAndLabels(training.MakeTrainingSample({30, 6}, 1, 0, index));
    std::smatch match;
    ASSERT_TRUE(std::regex_match(prompt, match, equation)) << prompt;
    ASSERT_EQ(completion.size(), 150) << completion;
    trained.insert(completion.substr(0, 30));
    const int64_t a = std::stoll(match[1]), b = std::stoll(match[2]), c = std::stoll(match[3]);
    const std::string answer = completion.substr(120);
    ASSERT_EQ(answer.starts_with("none"), b * b < 4 * a * c) << prompt;
    if (answer.starts_with("none")) {
      ++unsolvable_count;
      continue;
    }
    const int64_t low = std::stoll(answer), high = std::stoll(answer.substr(answer.find(',') + 1));
    EXPECT_EQ(std::pair(-a * (low + high), a * low * high), std::pair(b, c)) << prompt;
  }
  EXPECT_NEAR(unsolvable_count, 600, 90);
  for (int index = 0; index < 500; ++index)
    EXPECT_FALSE(trained.contains(test.MakeQuestion("quadratic", 0, index).target.substr(0, 30)));
  const Question question = test.MakeQuestion("quadratic", 0, 0);
  EXPECT_TRUE(
      ScoreAnswer(question, std::string(120, '?') + question.target.substr(120)).is_exact_match);
}

TEST_F(TaskFamilyTest, FactIsFirstInMemorizeAndAnywhereInDetect) {
  options_.tasks = ParseTasks("memorize,detect,reasoning");
  const TestData data = MakeTestData();
  std::set<int64_t> quartiles;
  for (int index = 0; index < 50; ++index) {
    const Question first = data.MakeQuestion("memorize", 2000, index);
    EXPECT_THAT(first.prompt.fact_ranges(), ElementsAre(testing::FieldsAre(0, testing::_)));
    BabiSolver solver;
    solver.AddStatement(DecodeSample(first.prompt).substr(0, first.prompt.fact_ranges()[0].end));
    EXPECT_EQ(solver.AnswerQuestion(first.text), first.target);
    quartiles.insert(data.MakeQuestion("detect", 2000, index).prompt.fact_ranges().at(0).begin /
                     500);
    EXPECT_EQ(data.MakeQuestion("reasoning", 2000, index).prompt.fact_ranges().size(), 2);
  }
  EXPECT_EQ(quartiles.size(), 4);
}

TEST_F(TaskFamilyTest, QuestionFirstFactRangeAndRenamingKeepTheLength) {
  options_.question_first = true;
  options_.fact_range = {0.5, 0.75};
  options_.rename = RenameMode::kPlaces;
  const TestData data = MakeTestData();
  for (int index = 0; index < 50; ++index) {
    const Question question = data.MakeQuestion("qa1", 20000, index);
    const std::string text = DecodeSample(question.prompt);
    EXPECT_EQ(question.context_length, 20000);
    EXPECT_TRUE(text.starts_with(question.text) && text.ends_with(question.text + "<|gen|>"));
    EXPECT_GT(question.prompt.fact_ranges().front().begin, 9700);
    EXPECT_LT(question.prompt.fact_ranges().back().end, 15300);
    const auto [begin, end] = question.prompt.fact_ranges().at(question.deciding_fact_index);
    EXPECT_THAT(text.substr(begin, end - begin),
                testing::AllOf(HasSubstr(question.text.substr(9, 4)), HasSubstr(question.target)));
    EXPECT_THAT("bathroom bedroom garden hallway kitchen office", Not(HasSubstr(question.target)));
  }
}

TEST_F(TaskFamilyTest, RenamingDoesNotChangeTheHeldOutStories) {
  const TestData plain = MakeTestData(DatasetMode::kHeldOut);
  options_.rename = RenameMode::kPlaces;
  const TestData renamed = MakeTestData(DatasetMode::kHeldOut);
  const auto list_prompts_without_locations = [&](const TestData& data) {
    std::multiset<std::string> all;
    for (int index = 0; index < data.GetCoverage("qa1", 0).fitting_count; ++index)
      all.insert(std::regex_replace(DecodeSample(data.MakeQuestion("qa1", 0, index).prompt),
                                    std::regex(R"(\w+\.)"), ""));
    return all;
  };
  EXPECT_EQ(list_prompts_without_locations(renamed), list_prompts_without_locations(plain));
}

TEST_F(TaskFamilyTest, PermutedCopiesAreDistinctAndHaveCorrectAnswers) {
  for (const int task_id : {1, 2, 3, 5, 6, 7, 8, 9, 10}) {
    std::vector<std::string> notes;
    std::vector<Story> stories = LoadStories("builtin", GetTaskName(task_id), Split::kTrain, notes);
    stories.resize(40);
    const std::vector<Story> augmented = AddPermutedCopies(stories, GetTaskName(task_id), 2);
    ASSERT_EQ(augmented.size(), 120);
    EXPECT_TRUE(std::ranges::equal(stories, std::span(augmented).first(40)));
    std::set<uint64_t> distinct;
    for (const Story& story : augmented) {
      distinct.insert(story.ComputeHash());
      const Story::Query& query = story.queries.back();
      BabiSolver solver;
      for (int64_t i = 0; i < query.statement_count; ++i)
        ASSERT_TRUE(solver.AddStatement(story.statements[i]));
      EXPECT_EQ(solver.AnswerQuestion(Trim(query.question)), query.answer);
    }
    EXPECT_GT(distinct.size(), 110);
    for (const char* other : {"qa4", "qa20", "memorize"})
      EXPECT_EQ(AddPermutedCopies(stories, other, 2), stories);
  }
}

TEST_F(TaskFamilyTest, OnlyTrainingStoriesGetPermutedCopies) {
  const TrainingData plain = MakeTrainingData();
  options_.permuted_copy_count = 2;
  const TrainingData augmented = MakeTrainingData();
  const StageSampling stage{64, 16};
  EXPECT_EQ(augmented.GetTaskEligibility(stage)[0].total_count,
            3 * plain.GetTaskEligibility(stage)[0].total_count);
  for (int index = 0; index < 20; ++index) {
    EXPECT_EQ(DecodeSample(augmented.MakeValidationQuestion(stage, "qa1", index).prompt),
              DecodeSample(plain.MakeValidationQuestion(stage, "qa1", index).prompt));
  }
}

TEST_F(TaskFamilyTest, TextIsVerbatimAndItsSplitsAreDisjoint) {
  std::string book;
  for (int line = 0; line < 3000; ++line) book += std::format("Line {}.  And\n\n\tmore ", line);
  options_.tasks = ParseTasks("text");
  options_.text_paths = {{scratch_.WriteFile("book.txt", AddBomAndCrlf(book))}};
  const auto get_relative_offset = [&](const Sample& sample) {
    EXPECT_EQ(sample.label_count(), sample.size() - 1);
    return 1.0 * book.find(DecodeSample(sample)) / book.size();
  };
  const TrainingData training = MakeTrainingData();
  for (int index = 0; index < 100; ++index) {
    EXPECT_LT(get_relative_offset(training.MakeTrainingSample({32, 2, false}, 1, 0, index)), 0.81);
    EXPECT_NEAR(get_relative_offset(training.MakeValidationQuestion({32, 2}, "text", index).prompt),
                0.855, 0.046);
  }
  const TestData test = MakeTestData();
  std::set<double> starts;
  for (int index = 0; index < test.GetCoverage("text", 0).fitting_count; ++index)
    starts.insert(get_relative_offset(test.MakeQuestion("text", 0, index).prompt));
  EXPECT_EQ(starts.size(), (book.size() / 10 - 1) / 50);
  EXPECT_NEAR(*starts.begin(), 0.9, 1e-3);
  EXPECT_EQ(test.GetCoverage("text", 1'000'000).fitting_count, 0);
}

TEST_F(TaskFamilyTest, RecordsAreSplitByPromptAndMixWithOtherTasks) {
  std::string lines;
  for (int i = 0; i < 400; ++i)
    lines += std::format(R"({{"Prompt": "{}+1=", "completion": "{}"}})"
                         "\n",
                         i / 2, i / 2 + 1);
  options_.tasks = ParseTasks("qa1,records:3");
  options_.records_paths = {{scratch_.WriteFile("sums.jsonl", lines)}};
  const TrainingData training = MakeTrainingData();
  std::set<std::string> trained;
  int record_count = 0;
  for (int index = 0; index < 2000; ++index) {
    const auto [prompt, completion] =
        SplitPromptAndLabels(training.MakeTrainingSample({200, 1}, 1, 0, index));
    if (!prompt.ends_with("=<|gen|>")) continue;
    ++record_count;
    trained.insert(prompt);
    EXPECT_EQ(completion, std::format("{}<|endoftext|>", std::stoi(prompt) + 1));
  }
  EXPECT_NEAR(record_count, 1500, 80);
  // The file has each record twice, and evaluation counts it once.
  for (const auto& [mode, count] :
       {std::pair(DatasetMode::kTest, 20), {DatasetMode::kHeldOut, 18}}) {
    const TestData data = MakeTestData(mode);
    EXPECT_EQ(data.GetCoverage("records", 0).fitting_count, count);
    for (int index = 0; index < count; ++index)
      EXPECT_FALSE(trained.contains(DecodeSample(data.MakeQuestion("records", 0, index).prompt)));
  }
}

TEST_F(TaskFamilyTest, PlainCompletionMatchesTheTrimmedTarget) {
  options_.tasks = ParseTasks("records");
  options_.records_paths = {
      {scratch_.WriteFile("set/test.jsonl", R"({"prompt": "a", "completion": " It rained."})")
           .parent_path()}};
  special_tokens_.gen.reset();
  const std::string completion =
      special_tokens_.DecodeAnswer(tokenizer_.Encode(" It rained.\nThen"), tokenizer_);
  EXPECT_TRUE(ScoreAnswer(MakeTestData().MakeQuestion("records", 0, 0), completion).is_exact_match);
}

TEST_F(TaskFamilyTest, LabelsBecomeClasses) {
  options_.tasks = ParseTasks("records");
  options_.records_paths = {
      {scratch_
           .WriteFile("set/train.json",
                      R"([{"text": "a", "label": 1}, {"text": "b", "label": " bad "}])")
           .parent_path()}};
  EXPECT_THAT(CollectAnswerClasses(options_), ElementsAre("1", "bad"));
  EXPECT_USER_ERROR(MakeTestData(), "has no test/");
  scratch_.WriteFile("set/test.jsonl", "\n{\"text\": \"a\"}");
  EXPECT_USER_ERROR(MakeTestData(), "test.jsonl:2: record 1: it has no field \"label\"");
  options_.tasks = ParseTasks("copy");
  EXPECT_USER_ERROR(CollectAnswerClasses(options_), "needs a decoder");
}

}  // namespace
}  // namespace baton::test
