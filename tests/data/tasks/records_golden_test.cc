// Stored runs resume and finished sweeps stay finished only if the task `records` gives what the
// released program gave. Each test compares digests of everything that the task exposes with the
// values that the released library computes.
#include <format>
#include <functional>

#include "base/strings.h"
#include "data/mix.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

// Returns the JSON objects of the records [begin, end). They have repeated records, prompts with
// several completions, prompts that differ only in whitespace, many equal lengths, completions that
// end with EOS, and unusable records.
std::vector<std::string> MakeIrregularRecords(int begin, int end) {
  std::vector<std::string> records;
  for (int index = begin; index < end; ++index) {
    const int number = index % 7 == 3 ? index - 3 : index % 5 == 1 ? index - 1 : index;
    const std::string prompt = std::format("{}Gate {}{}?", index % 10 == 6 ? " " : "", number,
                                           std::string(number * number % 13 * 9, '.'));
    const std::string completion = std::format(" {}{}", index % 14 == 3 ? index : number % 9,
                                               number % 6 == 0 ? "<|endoftext|> " : "");
    records.push_back(std::format(R"({{"prompt": "{}", "completion": "{}"}})", prompt,
                                  index % 41 == 40 ? "" : completion));
  }
  return records;
}

std::string FormatLabeledLines(int begin, int end, bool hides_labels = false) {
  std::string lines;
  for (int index = begin; index < end; ++index)
    lines += std::format("{{\"text\": \"Film {}\", \"label\": {}}}\n", index * index % 301,
                         hides_labels ? -1 : index % 3);
  return lines;
}

class RecordsGoldenTest : public testing::Test {
 protected:
  void WriteLines(std::string_view name, int begin, int end) const {
    scratch_.WriteFile(name, JoinStrings(MakeIrregularRecords(begin, end), "\n"));
  }
  void WriteArray(std::string_view name, int begin, int end) const {
    scratch_.WriteFile(name, "[" + JoinStrings(MakeIrregularRecords(begin, end), ",\n") + "]");
  }

  // Expects the digests for data.version 1 and 2, with an empty cache, with a filled one, and with
  // files that three threads encode in many parts.
  void ExpectDigests(std::string_view name, const std::array<std::string_view, 2>& expected) {
    options_.records_paths = {{scratch_.path() / name}};
    for (const auto& [version, is_parallel] :
         {std::pair(1, false), {2, false}, {2, false}, {2, true}}) {
      options_.version = version;
      preparation_ = {};
      if (is_parallel) preparation_ = {.thread_count = 3, .part_bytes = 3000};
      const std::string transcript = RecordTranscript();
      EXPECT_EQ(Digest().Update(transcript).FinalizeHex().substr(0, 16), expected[version - 1])
          << "data.version " << version << "\n"
          << transcript.substr(0, 2000);
    }
  }

  TemporaryDirectory scratch_;
  DataOptions options_{
      .tasks = {{"records"}}, .vocab_size = 300, .cache_directory = scratch_.path() / "cache"};
  Tokenizer tokenizer_ = MakeByteTokenizer();
  SpecialTokens special_tokens_ = FindSpecialTokens(tokenizer_);
  DocumentSet trained_documents_;
  PreparationOptions preparation_;

 private:
  static std::string Describe(const Sample& sample) {
    return std::format("{} {}\n", sample.ReadAllTokens(), sample.label_count());
  }
  static std::string Describe(const Question& question) {
    return std::format("{} '{}' {} {} {} {}", question.task, question.target, question.labels,
                       question.context_length, question.min_decode_tokens,
                       Describe(question.prompt));
  }

  std::string DescribeTraining() const {
    const TrainingData data(options_, tokenizer_, special_tokens_, &trained_documents_,
                            preparation_);
    std::string text =
        std::format("{} {} {}\n", data.notes(), data.fingerprint(), data.documents().Serialize());
    for (const int64_t segment_count : {1, 2, 4, 9}) {
      const StageSampling stage{16, segment_count};
      const TaskEligibility task = data.GetTaskEligibility(stage)[0];
      text +=
          std::format("{} {} {}\n", task.fitting_count, task.total_count, task.min_segment_count);
      if (!task.is_active) continue;
      for (int64_t index = 0; index < 50; ++index)
        text += Describe(data.MakeTrainingSample(stage, 7, 3, index));
      for (int64_t index = 0; index < data.CountValidationSamples(stage, "records", 999); ++index)
        text += Describe(data.MakeValidationQuestion(stage, "records", index));
    }
    return text;
  }

  std::string DescribeEvaluation(DatasetMode mode) const {
    const std::vector<int64_t> lengths = {0, 30, 70, 700};
    const TestData data(options_, tokenizer_, special_tokens_, mode, {.lengths = lengths},
                        &trained_documents_, preparation_);
    std::string text = std::format("{} {}\n", data.notes(), data.fingerprint());
    for (const int64_t length : lengths) {
      const Coverage coverage = data.GetCoverage("records", length);
      text += std::format("{} {} {} {}\n", coverage.fitting_count, coverage.total_count,
                          coverage.too_short_count, coverage.min_tokens);
      for (int64_t index = 0; index < coverage.fitting_count; ++index)
        text += Describe(data.MakeQuestion("records", length, index));
    }
    return text;
  }

  // Returns every result and error message of the task, without the temporary directory's name.
  std::string RecordTranscript() const {
    const std::function<std::string()> parts[] = {
        [&] { return DescribeTraining(); },
        [&] { return DescribeEvaluation(DatasetMode::kHeldOut); },
        [&] { return DescribeEvaluation(DatasetMode::kTest); },
        [&] { return std::format("{}", CollectAnswerClasses(options_)); },
        [&] { return TrainTokenizer(options_).json(); }};
    std::string transcript;
    for (const auto& describe : parts) {
      try {
        transcript += describe();
      } catch (const UserError& error) {
        transcript += error.what();
      }
    }
    const std::string directory = scratch_.path();
    for (size_t offset = 0; (offset = transcript.find(directory, offset)) != std::string::npos;)
      transcript.erase(offset, directory.size());
    return transcript;
  }
};

TEST_F(RecordsGoldenTest, SingleFile) {
  WriteLines("gates.jsonl", 0, 600);
  ExpectDigests("gates.jsonl", {"bfde23173591ae83", "b13850e13ed22c5e"});
}

TEST_F(RecordsGoldenTest, PlainFormatWithBosAndTrainedDocuments) {
  WriteLines("gates.jsonl", 0, 600);
  special_tokens_.bos = std::exchange(special_tokens_.gen, std::nullopt);
  options_.held_out_fraction = 0.25;
  options_.special_tokens = SpecialTokenMode::kControl;
  for (int number = 0; number < 600; number += 13)
    trained_documents_.Insert(std::array{HashText(std::format("Gate {}?", number))});
  ExpectDigests("gates.jsonl", {"bdd4c548dc518b9e", "d455b69d15cac19e"});
}

TEST_F(RecordsGoldenTest, UnnamedFilesInTwoFormats) {
  WriteLines("set/a.jsonl", 0, 200);
  WriteArray("set/b.json", 150, 300);
  WriteLines("set/c.jsonl", 100, 350);
  ExpectDigests("set", {"f4edf3912ef85d31", "7a4c0c81c49efb95"});
}

TEST_F(RecordsGoldenTest, NamedSplitsThatOverlap) {
  WriteArray("set/train-0.json", 0, 200);
  WriteLines("set/train-1.jsonl", 150, 300);
  WriteLines("set/more/b_train.jsonl", 400, 450);
  WriteLines("set/test.jsonl", 280, 420);
  WriteArray("set/test-1.json", 350, 380);
  WriteLines("set/validation.jsonl", 500, 520);
  ExpectDigests("set", {"19b595bc9515b22b", "7e61620ffa014f7c"});
}

TEST_F(RecordsGoldenTest, ClassifierWithHiddenTestLabels) {
  special_tokens_ = {.classes = {"0", "1", "2"}};
  scratch_.WriteFile("set/train.jsonl", FormatLabeledLines(0, 100));
  scratch_.WriteFile("set/test.jsonl", FormatLabeledLines(100, 120, /*hides_labels=*/true));
  ExpectDigests("set", {"b5611e9ed6683c47", "f1e29f493c0f8af3"});
  scratch_.WriteFile("set/dev.jsonl",
                     FormatLabeledLines(90, 150) + R"({"text": "New", "label": 3})");
  ExpectDigests("set", {"348ede531b643eab", "dc182016abe1870d"});
}

TEST_F(RecordsGoldenTest, MissingAndDegenerateSplits) {
  WriteLines("only-test/test.jsonl", 0, 50);
  ExpectDigests("only-test", {"f75a3021a4b67013", "a4cf9aee6c9a22b6"});
  WriteLines("same/train.jsonl", 0, 50);
  WriteLines("same/test.jsonl", 0, 50);
  ExpectDigests("same", {"8783cd50523063d2", "d31971e67f71d2fc"});
  WriteLines("two.jsonl", 4, 6);
  ExpectDigests("two.jsonl", {"c66bc3b684d74564", "c66bc3b684d74564"});
}

TEST_F(RecordsGoldenTest, MoreTextThanTheTokenizerSamples) {
  std::string lines;
  for (int index = 0; index < 300; ++index) {
    const std::string word = std::format("{:c}{:c} ", 'a' + index % 26, 'a' + index / 26);
    lines += std::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", index,
                         JoinStrings(std::views::repeat(word, 3000), ""));
  }
  options_.records_paths = {{scratch_.WriteFile("long.jsonl", lines)}};
  EXPECT_EQ(Digest().Update(TrainTokenizer(options_).json()).FinalizeHex().substr(0, 16),
            "4a9462527923f14b");
}

}  // namespace
}  // namespace baton::test
