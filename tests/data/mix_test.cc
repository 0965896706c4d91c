#include "data/mix.h"

#include <format>
#include <map>
#include <set>

#include "base/strings.h"
#include "data/babi/solver.h"
#include "data/length.h"
#include "tests/data/support.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Uses one token per byte. Story s has 1 + s % 10 statements " S<s><nn>." of 8 tokens each (20 more
// in qa2), and the question "Q<s>? " with the answer "A<task>". A noise sentence is " N<nn>!" in
// the training split and " T<nn>!" in the test split.
class BabilongTest : public ::testing::Test {
 protected:
  void WriteSplit(std::string_view split, int first_story, std::string_view noise) {
    for (const int task : {1, 2}) {
      std::string file;
      for (int story = first_story; story < first_story + 100; ++story) {
        const int count = 1 + story % 10 + 20 * (task - 1);
        for (int n = 0; n < count; ++n) file += std::format("{} S{}{:02}.\n", n + 1, story, n);
        file += std::format("{} Q{}? \tA{}\t1\n", count + 1, story, task);
      }
      scratch_.WriteFile(std::format("data/qa{}_x_{}.txt", task, split), file);
    }
    std::string book;
    for (int n = 0; n < 50; ++n) book += std::format("{}{:02}! ", noise, n);
    scratch_.WriteFile(std::format("data/{}/book.txt", split), book);
  }

  TrainingData MakeTrainingData() {
    WriteSplit("train", 100, "N");
    return {options_, tokenizer_, FindSpecialTokens(tokenizer_)};
  }
  TestData MakeTestData() {
    WriteSplit("test", 200, "T");
    return {options_, tokenizer_, FindSpecialTokens(tokenizer_)};
  }

  std::string DecodeSample(const Sample& sample) {
    return tokenizer_.Decode(sample.ReadAllTokens());
  }
  static int ParseStoryId(const std::string& text) {
    return std::stoi(text.substr(text.find('Q') + 1));
  }
  static int64_t CountSegments(const Sample& sample, int64_t segment_length) {
    return (sample.size() - 1 + segment_length - 1) / segment_length;
  }

  // Expects the context to be the story's statements in order, between consecutive noise sentences.
  static void ExpectWellFormed(const std::string& text, char noise_letter) {
    std::string noise = text.substr(0, text.find('Q'));
    const int story = ParseStoryId(text);
    size_t offset = 0;
    for (int n = 0; n < 1 + story % 10; ++n) {
      const std::string statement = std::format("S{}{:02}.", story, n);
      offset = noise.find(statement, offset);
      ASSERT_NE(offset, std::string::npos) << text;
      const bool is_at_start = offset == 0;
      ASSERT_TRUE(is_at_start || noise[--offset] == ' ') << text;
      noise.erase(offset, statement.size() + (is_at_start ? 0 : 1));
    }
    if (noise.size() < 4) return;
    std::string expected;
    for (int n = std::stoi(noise.substr(2)); expected.size() < noise.size(); ++n) {
      expected += std::format(" {}{:02}!", noise_letter, n % 50);
    }
    EXPECT_EQ(noise, expected.substr(0, noise.size())) << text;
  }

  test::TemporaryDirectory scratch_;
  Tokenizer tokenizer_ = test::MakeByteTokenizer();
  DataOptions options_{.stories = scratch_.path() / "data",
                       .noise = scratch_.path() / "data",
                       .cache_directory = scratch_.path() / "cache",
                       .separators = SeparatorStyle::kSpace};
};

TEST_F(BabilongTest, SeparatorsVaryOnlyInTraining) {
  options_.separators = SeparatorStyle::kVaried;
  const TrainingData data = MakeTrainingData();
  std::map<std::string, int> counts;
  for (int index = 0; index < 1000; ++index) {
    const StageSampling stage{32, 1 + index % 8, false};
    const Sample sample = data.MakeTrainingSample(stage, 1, 0, index);
    const std::string text = DecodeSample(sample);
    ASSERT_EQ(CountSegments(sample, stage.segment_length), stage.segment_count);
    ASSERT_EQ(sample.fact_ranges().size(), 1 + ParseStoryId(text) % 10);
    for (const char* form : {" S", "!\nS", ".\nS", "\n\nS", "\nQ", ".Q"})
      counts[form] += text.find(form) != std::string::npos;
    ASSERT_EQ(DecodeSample(data.MakeValidationQuestion(stage, "qa1", index).prompt).find('\n'),
              std::string::npos);
  }
  for (const auto& [form, count] : counts) EXPECT_GT(count, 50) << form;
  EXPECT_GT(counts[" S"], 500);
}

TEST_F(BabilongTest, QuestionsOfOneLengthCoverEverySegmentOffset) {
  WriteSplit("test", 200, "T");
  const TestData data(options_, tokenizer_, FindSpecialTokens(tokenizer_), DatasetMode::kTest,
                      {.segment_length = 32});
  for (const int64_t length : {112, 128, 144}) {
    std::map<int64_t, int> counts;
    double mean = 0;
    for (int index = 0; index < 320; ++index) {
      const Question question = data.MakeQuestion("qa1", length, index);
      ExpectWellFormed(DecodeSample(question.prompt), 'T');
      ++counts[question.context_length % 32];
      mean += question.context_length / 320.0;
    }
    for (int64_t offset = 0; offset < 32; ++offset) EXPECT_NEAR(counts[offset], 10, 3) << offset;
    EXPECT_NEAR(mean, length, 1);
  }
}

TEST_F(BabilongTest, BosIsFirstAndCountsTowardTheLength) {
  WriteSplit("train", 100, "N");
  SpecialTokens special_tokens = FindSpecialTokens(tokenizer_);
  special_tokens.bos = '^';
  options_.tasks = ParseTasks("qa1,copy,text");
  const TrainingData data(options_, tokenizer_, special_tokens);
  for (int index = 0; index < 200; ++index) {
    const Sample sample = data.MakeTrainingSample({24, 2, false}, 1, 0, index);
    EXPECT_EQ(DecodeSample(sample).rfind('^'), 0);
    EXPECT_EQ(CountSegments(sample, 24), 2);
  }
}

TEST_F(BabilongTest, SamplesHaveTheRequestedSegmentCountAndLayout) {
  const TrainingData data = MakeTrainingData();
  Rng rng(1);
  for (int iteration = 0; iteration < 1000; ++iteration) {
    const StageSampling stage{rng.NextInt(32, 64), rng.NextInt(1, 12), false};
    const Sample sample = data.MakeTrainingSample(stage, 1, iteration, 0);
    const std::string text = DecodeSample(sample);
    ASSERT_EQ(CountSegments(sample, stage.segment_length), stage.segment_count);
    ASSERT_TRUE(text.ends_with("?<|gen|>A1<|endoftext|>")) << text;
    ASSERT_EQ(sample.label_count(), 3);
    ExpectWellFormed(text, 'N');
  }
}

TEST_F(BabilongTest, SamplesArePureFunctionsOfSeedStepAndIndex) {
  const StageSampling stage{32, 8, false};
  const TrainingData data = MakeTrainingData();
  const std::string text = DecodeSample(data.MakeTrainingSample(stage, 1, 2, 3));
  EXPECT_NE(text, DecodeSample(data.MakeTrainingSample(stage, 2, 2, 3)));
  EXPECT_NE(text, DecodeSample(data.MakeTrainingSample(stage, 1, 3, 3)));
  EXPECT_NE(text, DecodeSample(data.MakeTrainingSample(stage, 1, 2, 4)));
  EXPECT_EQ(text, DecodeSample(MakeTrainingData().MakeTrainingSample(stage, 1, 2, 3)));
}

TEST_F(BabilongTest, DecoysReplaceNoiseWithAtMostHalfAStatement) {
  const TrainingData data = MakeTrainingData();
  const StageSampling without_decoys{32, 16, false};
  const StageSampling with_decoys{32, 16, false, 0, /*decoy_probability=*/0.05};
  int64_t noise = 0, replaced_count = 0;
  for (int index = 0; index < 300; ++index) {
    const Sample plain = data.MakeTrainingSample(without_decoys, 1, 0, index);
    const std::string before = DecodeSample(plain),
                      after = DecodeSample(data.MakeTrainingSample(with_decoys, 1, 0, index));
    ASSERT_EQ(after.size(), before.size());
    const size_t question = before.find('Q');
    ASSERT_EQ(after.substr(question), before.substr(question));
    noise += static_cast<int64_t>(question);
    for (const auto& [begin, end] : plain.fact_ranges()) {
      ASSERT_EQ(after.substr(begin, end - begin), before.substr(begin, end - begin));
      noise -= end - begin;
    }
    for (size_t offset = 0, run_length = 0; offset < question; ++offset) {
      run_length = after[offset] == before[offset] ? 0 : run_length + 1;
      ASSERT_LE(run_length, 4) << after;
      replaced_count += run_length > 0 ? 1 : 0;
    }
    EXPECT_EQ(DecodeSample(data.MakeValidationQuestion(with_decoys, "qa1", index).prompt),
              DecodeSample(data.MakeValidationQuestion(without_decoys, "qa1", index).prompt));
  }
  // A decoy has 2.5 tokens on average, and a few of them equal the noise by chance.
  EXPECT_NEAR(1.0 * replaced_count / noise, 0.05 * 2.5 / (1 + 0.05 * 2.5), 0.02);
}

TEST_F(BabilongTest, StageOverridesTasksAndWeights) {
  options_.tasks = ParseTasks("qa1:9,qa2");
  const TrainingData data = MakeTrainingData();
  const auto make_stage = [](const char* tasks, int64_t segment_count = 16) {
    return StageSampling{
        .segment_length = 32, .segment_count = segment_count, .tasks = ParseTasks(tasks)};
  };
  const auto measure_qa2_fraction = [&](const StageSampling& stage) {
    double fraction = 0;
    for (int index = 0; index < 1000; ++index)
      fraction +=
          DecodeSample(data.MakeTrainingSample(stage, 1, 0, index)).ends_with("A2<|endoftext|>")
              ? 1e-3
              : 0;
    return fraction;
  };
  EXPECT_NEAR(measure_qa2_fraction({32, 16}), 0.1, 0.04);
  EXPECT_NEAR(measure_qa2_fraction(make_stage("qa1,qa2:3")), 0.75, 0.05);
  EXPECT_EQ(measure_qa2_fraction(make_stage("qa1")), 0);
  EXPECT_FALSE(data.GetTaskEligibility(make_stage("qa1"))[1].is_active);

  EXPECT_NO_THROW(data.ValidateStages({make_stage("qa1"), make_stage("qa2")}));
  EXPECT_USER_ERROR(data.ValidateStages({make_stage("qa1-qa3")}), "names qa3");
  EXPECT_USER_ERROR(data.ValidateStages({make_stage("qa1")}), "leaves qa2 out");
  EXPECT_USER_ERROR(data.ValidateStages({make_stage("qa2", 1), make_stage("qa1-qa2")}),
                    "tokens: qa2 needs");
}

TEST_F(BabilongTest, SampleLengthsAreUniform) {
  const TrainingData data = MakeTrainingData();
  std::map<int64_t, int> sizes;
  for (int index = 0; index < 25600; ++index) {
    ++sizes[data.MakeTrainingSample({32, 30, true, 0.9}, 1, 0, index).size() - 1];
  }
  EXPECT_EQ(sizes.begin()->first, 26 * 32 + 1);
  EXPECT_EQ(sizes.size(), 4 * 32);
  for (const auto& [size, count] : sizes) EXPECT_NEAR(count, 200, 60) << size;
}

TEST_F(BabilongTest, StatementPositionIsUniformOverGaps) {
  const TestData data = MakeTestData();
  std::map<size_t, int> offset_counts;
  // Only one-statement stories fit. The 7 tokens of noise are one sentence and a truncated one.
  for (int index = 0; index < 3000; ++index)
    ++offset_counts[DecodeSample(data.MakeQuestion("qa1", 15, index).prompt).find('S')];
  EXPECT_EQ(offset_counts.size(), 3);
  for (const size_t offset : {0, 5 + 1, 7 + 1}) EXPECT_NEAR(offset_counts[offset], 1000, 100);
}

TEST_F(BabilongTest, PublishedRecipeUsesFixedMarginAndUntrimmedQuestions) {
  options_.margin = 20;
  options_.trim_question = false;
  const TrainingData data = MakeTrainingData();
  for (int index = 0; index < 100; ++index) {
    const Sample sample = data.MakeTrainingSample({64, 4}, 1, 0, index);
    EXPECT_EQ(DecodeSample(sample).find('Q'), CountSegments(sample, 64) * 64 - 20);
    EXPECT_THAT(DecodeSample(sample), ::testing::HasSubstr("? <|gen|>"));
  }
  EXPECT_USER_ERROR(data.ValidateStages({{20, 8}}), "data.margin");
  options_.margin = 2;  // Less than the question and the answer need.
  EXPECT_EQ(MakeTrainingData().MakeTrainingSample({64, 2, false}, 1, 0, 0).size() - 1, 128);
}

TEST_F(BabilongTest, TasksActivateWhenTheyFitAndAreSampledByWeight) {
  options_.tasks = ParseTasks("qa1:3,qa2");
  const TrainingData data = MakeTrainingData();
  const std::vector<TaskEligibility> eligibilities = data.GetTaskEligibility({32, 4});
  EXPECT_TRUE(eligibilities[0].is_active && eligibilities[0].fitting_count == 90 &&
              eligibilities[0].total_count == 90);
  EXPECT_TRUE(!eligibilities[1].is_active && eligibilities[1].fitting_count == 0 &&
              eligibilities[1].min_segment_count == 6);
  data.ValidateStages({{32, 1}, {32, 6}});
  EXPECT_USER_ERROR(data.ValidateStages({{32, 1}, {32, 4}}), "qa2 fits no stage");
  EXPECT_USER_ERROR(data.ValidateStages({{8, 1}, {8, 99}}), "no task fits the stage of 1 x 8");

  int qa2_count = 0;
  for (int index = 0; index < 4000; ++index) {
    ASSERT_EQ(DecodeSample(data.MakeTrainingSample({32, 4}, 1, 0, index)).find("A2"),
              std::string::npos);
    const Sample sample = data.MakeTrainingSample({32, 8}, 1, 0, index);
    if (DecodeSample(sample).find("A2") == std::string::npos) continue;
    ++qa2_count;
    ASSERT_TRUE(CountSegments(sample, 32) >= 6 && CountSegments(sample, 32) <= 8);
  }
  EXPECT_NEAR(qa2_count, 1000, 100);
}

TEST_F(BabilongTest, ValidationStoriesAreNeverTrainedOn) {
  const TrainingData data = MakeTrainingData();
  const StageSampling stage{32, 8};
  std::set<int> stories;
  for (int index = 0; index < 10; ++index) {
    const Question question = data.MakeValidationQuestion(stage, "qa1", index);
    EXPECT_EQ((question.prompt.size() + std::ssize(question.target) + 31) / 32, 8);
    EXPECT_TRUE(DecodeSample(question.prompt).ends_with(question.text + "<|gen|>"));
    ExpectWellFormed(DecodeSample(question.prompt), 'N');
    stories.insert(ParseStoryId(question.text));
  }
  const std::set<int> held_out = stories;
  EXPECT_EQ(held_out.size(), 10);
  for (int index = 0; index < 3000; ++index) {
    const int story = ParseStoryId(DecodeSample(data.MakeTrainingSample(stage, index, 0, index)));
    ASSERT_FALSE(held_out.contains(story));
    stories.insert(story);
  }
  EXPECT_EQ(stories.size(), 100);
}

TEST_F(BabilongTest, TestQuestionsHaveTheRequestedLengthAndDoNotRepeat) {
  const TestData data = MakeTestData();
  EXPECT_EQ(data.GetCoverage("qa1", 7).fitting_count, 0);
  for (const auto& [length, fitting_count] :
       {std::pair{0, 100}, {30, 30}, {80, 100}, {1000, 100}}) {
    EXPECT_EQ(data.GetCoverage("qa1", length).fitting_count, fitting_count);
    EXPECT_EQ(data.GetCoverage("qa1", length).total_count, 100);
    std::set<int> stories;
    for (int index = 0; index < fitting_count; ++index) {
      const std::string text = DecodeSample(data.MakeQuestion("qa1", length, index).prompt);
      EXPECT_EQ(text.find('Q'), length > 0 ? length : (1 + ParseStoryId(text) % 10) * 8 - 1);
      ExpectWellFormed(text, 'T');
      stories.insert(ParseStoryId(text));
    }
    EXPECT_EQ(stories.size(), fitting_count);
  }
  const Sample huge = data.MakeQuestion("qa1", ParseLength("1000M"), 0).prompt;
  std::vector<int32_t> end(6);
  huge.Read(1'000'000'000, end);
  EXPECT_TRUE(tokenizer_.Decode(end).ends_with("?<|gen|>"));
}

TEST_F(BabilongTest, LabeledSamplesEndInTheLastOfTheirSegments) {
  constexpr int64_t kSegmentLength = 20;
  options_.tasks = ParseTasks("qa1,copy,reverse,remember");
  const TestData data = MakeTestData();
  // The question, GEN and the answer take 8 tokens, so stories of up to 4 statements (31) fit.
  EXPECT_EQ(data.GetCoverage("qa1", {true, 2}, kSegmentLength).fitting_count, 40);
  for (const WeightedTask& task : options_.tasks) {
    for (const int64_t segment_count : {1, 2, 9}) {
      std::set<int64_t> sizes;
      for (int index = 0; index < 200; ++index) {
        const Question question =
            data.MakeQuestion(task.name, {true, segment_count}, kSegmentLength, index);
        // A story's answer ends with EOS. The last label is no input.
        const int64_t input_count =
            question.prompt.size() + std::ssize(question.target) - (task.name == "qa1" ? 0 : 1);
        EXPECT_EQ(CeilDivide(input_count, kSegmentLength), segment_count) << task.name;
        sizes.insert(input_count);
      }
      if (task.name == "qa1" && segment_count == 9) {
        EXPECT_EQ(std::ssize(sizes), kSegmentLength);
      }
    }
  }
}

TEST_F(BabilongTest, FingerprintDependsOnContentNotPath) {
  const std::string original = MakeTrainingData().fingerprint();
  const fs::path moved = scratch_.path() / "moved";
  fs::rename(options_.stories, moved);
  options_.stories = options_.noise = moved;
  const auto get_fingerprint = [&] { return TrainingData(options_, tokenizer_, {}).fingerprint(); };
  EXPECT_EQ(get_fingerprint(), original);
  std::ofstream(moved / "train/book.txt", std::ios::app) << "More.";
  const std::string with_more_noise = get_fingerprint();
  EXPECT_NE(with_more_noise, original);
  std::ofstream(moved / "qa1_x_train.txt", std::ios::app) << "1 S.\n2 Q?\tA\n";
  EXPECT_NE(get_fingerprint(), with_more_noise);
}

// With built-in and with real stories, BabiSolver derives the target from the decoded context.
TEST_F(BabilongTest, ContextDeterminesTheTarget) {
  REQUIRE_SHARED("data/babi");
  for (const std::string& stories :
       {std::string(kBuiltin), test::GetSharedPath("data/babi").string()}) {
    options_ = {.tasks = ParseTasks("qa1-qa4,qa6-qa10"), .stories = stories};
    const TestData data(options_, tokenizer_, FindSpecialTokens(tokenizer_));
    EXPECT_THAT(data.notes(), ::testing::Contains(::testing::HasSubstr("qa4: 741 of"))
                                  .Times(stories == kBuiltin ? 0 : 1));
    for (int index = 0; index < 180; ++index) {
      const Question question = data.MakeQuestion(options_.tasks[index % 9].name, 4000, index);
      const std::string context = DecodeSample(question.prompt).substr(0, 4000);
      BabiSolver solver;
      for (size_t offset = 0; offset < context.size(); ++offset) {
        if (IsUpper(context[offset]))
          solver.AddStatement(context.substr(offset, context.find('.', offset) + 1 - offset));
      }
      EXPECT_EQ(solver.AnswerQuestion(question.text), question.target) << context;
    }
  }
}

}  // namespace
}  // namespace baton
