#include "data/babi/stories.h"

#include <format>
#include <map>
#include <set>

#include "base/strings.h"
#include "data/babi/solver.h"
#include "data/babi/story_generator.h"
#include "data/options.h"
#include "tests/data/support.h"

namespace baton {
namespace {

using test::GetSharedPath;

constexpr std::string_view kFile =
    "1 Ann flew to the moon.\n2 Where is Ann? \tmoon\t1\n3 Bob dug to the core.\n"
    "4 Where is Bob?\tcore\n1 Cy swam to the reef.\n2 Where is Cy? \treef\t1\n";

TEST(Stories, ParseWithBomCrlfAndBlankLines) {
  const test::TemporaryDirectory scratch;
  const std::vector<Story> expected = {
      {{"Ann flew to the moon.", "Bob dug to the core."},
       {{1, "Where is Ann? ", "moon", 0}, {2, "Where is Bob?", "core"}}},
      {{"Cy swam to the reef."}, {{1, "Where is Cy? ", "reef", 0}}}};
  EXPECT_EQ(ReadStories(scratch.WriteFile("a", kFile)), expected);
  EXPECT_EQ(ReadStories(scratch.WriteFile("b", test::AddBomAndCrlf(std::format("\n{} \n", kFile)))),
            expected);
}

TEST(Stories, ErrorsReportTheLineNumber) {
  const test::TemporaryDirectory scratch;
  const auto read = [&](std::string_view line) {
    return ReadStories(scratch.WriteFile("s.txt", std::format("1 Ann flew.\n\n{}\n", line)));
  };
  EXPECT_USER_ERROR(read("Bob dug."), "s.txt:3: a bAbI line is a number");
  EXPECT_USER_ERROR(read("2"), "s.txt:3: a bAbI line is a number");
  EXPECT_USER_ERROR(read("3 Bob dug."), "s.txt:3: the line is numbered 3");
  EXPECT_USER_ERROR(read("2 Where is Ann? moon 1"), "s.txt:3: a question's line");
  EXPECT_USER_ERROR(read("2 Where is Ann?\t\t1"), "s.txt:3: a question's line");
  EXPECT_USER_ERROR(read("2 Where is Ann?\t1"), "s.txt:3: the question has supporting facts");
  EXPECT_USER_ERROR(read("1 Where is Ann?\tmoon\t1"), "s.txt:3: the question has no statement");
  EXPECT_USER_ERROR(read("2 Bob dug."), "s.txt has no questions");
  EXPECT_USER_ERROR(read("2 Zo\xeb dug."), "s.txt:3: the text is not UTF-8");
}

TEST(Stories, MutatedFileIsRejectedOrValid) {
  const test::TemporaryDirectory scratch;
  Rng rng(3);
  int rejected_count = 0;
  for (int iteration = 0; iteration < 500; ++iteration) {
    const auto file =
        scratch.WriteFile("s.txt", test::MutateText(std::string(kFile), "\t\n\r 1?", rng));
    try {
      for (const Story& story : ReadStories(file)) {
        for (const Story::Query& query : story.queries) {
          EXPECT_TRUE(query.statement_count > 0 &&
                      query.statement_count <= std::ssize(story.statements));
          EXPECT_FALSE(query.answer.empty());
        }
      }
    } catch (const UserError& error) {
      EXPECT_THAT(error.what(), ::testing::HasSubstr("s.txt"));
      ++rejected_count;
    }
  }
  EXPECT_GT(rejected_count, 100);
}

TEST(Stories, AreFoundInTheArchiveLayout) {
  const test::TemporaryDirectory scratch;
  const auto& root = scratch.path();
  const auto large = scratch.WriteFile("en-10k/qa1_a_train.txt", kFile);
  const auto small = scratch.WriteFile("en/qa1_a_train.txt", kFile);
  const auto only = scratch.WriteFile("en/qa3_c_train.txt", kFile);
  scratch.WriteFile("en-10k/qa10_b_train.txt", kFile);
  EXPECT_EQ(FindStoriesFile(root, 1, Split::kTrain), large);
  EXPECT_EQ(FindStoriesFile(root / "en", 1, Split::kTrain), small);
  for (const auto& directory : {root, root / "en-10k", root / "en-10k/"}) {
    std::vector<std::string> notes;
    EXPECT_TRUE(equivalent(FindStoriesFile(directory, 3, Split::kTrain), only));
    LoadStories(directory, "qa3", Split::kTrain, notes);
    EXPECT_THAT(notes,
                ::testing::ElementsAre(::testing::HasSubstr("qa3 has no 10k file"),
                                       ::testing::HasSubstr("3 train questions of qa3 from")));
  }
  EXPECT_USER_ERROR(FindStoriesFile(root, 1, Split::kTest), "no qa1_*_test.txt");
  EXPECT_USER_ERROR(FindStoriesFile(root / "none", 1, Split::kTest), "is not a directory");
}

std::vector<Story> ReadReferenceStories(int task_id, Split split) {
  return ReadStories(FindStoriesFile(GetSharedPath("data/babi"), task_id, split));
}

TEST(BabiSolver, MatchesBabiTestFilesExceptForTwoLabels) {
  REQUIRE_SHARED("data/babi");
  std::vector<std::string> mismatches;
  for (int task_id = 1; task_id <= 10; ++task_id) {
    int64_t line = 0;
    for (const Story& story : ReadReferenceStories(task_id, Split::kTest)) {
      BabiSolver solver;
      int64_t statement_index = 0;
      for (const Story::Query& query : story.queries) {
        for (; statement_index < query.statement_count; ++line)
          ASSERT_TRUE(solver.AddStatement(story.statements[statement_index++]));
        ++line;
        if (solver.AnswerQuestion(query.question) == query.answer) continue;
        mismatches.push_back(std::format("qa{}:{}", task_id, line));
      }
    }
  }
  EXPECT_THAT(mismatches, ::testing::ElementsAre("qa5:2061", "qa5:5853"));
}

TEST(Stories, EveryBabiTaskHas1000TestQuestions) {
  REQUIRE_SHARED("data/babi");
  for (int task_id = 1; task_id <= kBabiTaskCount; ++task_id) {
    size_t question_count = 0;
    for (const Story& story : ReadReferenceStories(task_id, Split::kTest))
      question_count += story.queries.size();
    EXPECT_EQ(question_count, 1000) << task_id;
  }
}

// The relative frequencies of words and of answers, and the mean number of statements before a
// question.
struct StoryStatistics {
  explicit StoryStatistics(const std::vector<Story>& stories) {
    const auto count_words = [&](std::string_view text) {
      for (const std::string_view word : SplitString(text, ' ')) ++words[std::string(word)];
    };
    for (const Story& story : stories) {
      std::ranges::for_each(story.statements, count_words);
      for (const Story::Query& query : story.queries) {
        count_words(query.question);
        ++answers[query.answer];
        mean_statement_count += static_cast<double>(query.statement_count);
      }
    }
    Normalize(words);
    mean_statement_count /= Normalize(answers);
  }

  static double Normalize(std::map<std::string, double>& counts) {
    double total = 0;
    for (const auto& [key, count] : counts) total += count;
    for (auto& [key, count] : counts) count /= total;
    return total;
  }

  std::map<std::string, double> words, answers;
  double mean_statement_count = 0;
};

double ComputeTotalVariation(std::map<std::string, double> a,
                             const std::map<std::string, double>& b) {
  for (const auto& [key, frequency] : b) a[key] -= frequency;
  double sum = 0;
  for (const auto& [key, difference] : a) sum += std::abs(difference);
  return sum / 2;
}

TEST(BuiltinStories, MatchBabiStatistics) {
  REQUIRE_SHARED("data/babi");
  for (int task_id = 1; task_id <= 10; ++task_id) {
    SCOPED_TRACE(task_id);
    const StoryStatistics reference(ReadReferenceStories(task_id, Split::kTrain));
    const StoryStatistics generated(GenerateStories(task_id, Split::kTrain));
    EXPECT_EQ(generated.words.size(), reference.words.size());
    for (const auto& [word, frequency] : generated.words)
      EXPECT_TRUE(reference.words.contains(word)) << word;
    EXPECT_LT(ComputeTotalVariation(generated.words, reference.words), 0.06);
    EXPECT_LT(ComputeTotalVariation(generated.answers, reference.answers), 0.08);
    EXPECT_NEAR(generated.mean_statement_count / reference.mean_statement_count, 1, 0.15);
  }
}

TEST(BuiltinStories, SplitsAreDisjointAndDeterministic) {
  for (const int task_id : {1, 4, 8}) {
    std::set<uint64_t> training;
    for (const Story& story : GenerateStories(task_id, Split::kTrain))
      training.insert(story.ComputeHash());
    const std::vector<Story> test_stories = GenerateStories(task_id, Split::kTest);
    for (const Story& story : test_stories) EXPECT_FALSE(training.contains(story.ComputeHash()));
    EXPECT_EQ(test_stories, GenerateStories(task_id, Split::kTest));
  }
  EXPECT_USER_ERROR(GenerateStories(11, Split::kTest), "set data.stories");
}

}  // namespace
}  // namespace baton
