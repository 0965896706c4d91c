#include <format>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/strings.h"
#include "data/chat/chat_format.h"
#include "data/chat/chat_layout.h"
#include "data/mix.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

// Returns a line with one message per turn. A turn is a role, a colon and the content.
std::string FormatChatLine(const std::vector<std::string>& turns) {
  nlohmann::json messages = nlohmann::json::array();
  for (const std::string& turn : turns) {
    const size_t colon_offset = turn.find(':');
    messages.push_back(
        {{"role", turn.substr(0, colon_offset)}, {"content", turn.substr(colon_offset + 1)}});
  }
  return nlohmann::json{{"messages", messages}}.dump() + "\n";
}

std::string FormatGateQuestion(int number) {
  return std::format("Which gate does flight {} leave from?", number);
}
std::string FormatGateChat(int number) {
  return FormatChatLine({"user:" + FormatGateQuestion(number), "assistant:A"});
}
std::string FormatGatePair(int number) {
  return nlohmann::json{{"prompt", FormatGateQuestion(number)}, {"completion", "A"}}.dump() + "\n";
}

std::string ConcatenateLines(int begin, int end, const std::function<std::string(int)>& format) {
  return JoinStrings(std::views::iota(begin, end) | std::views::transform(format), "");
}

class RecordsTest : public testing::Test {
 protected:
  RecordsTest() { SetChatFormat(/*requires_alternation=*/true); }

  // A chat reads "U question\nA answer<|endoftext|>\n".
  void SetChatFormat(bool requires_alternation) {
    const ChatLayout layout{.name = "test",
                            .system = {"S ", "\n"},
                            .user = {"U ", "\n"},
                            .assistant = {"A ", "\n"},
                            .end_of_turn = std::string(kEosToken),
                            .requires_alternation = requires_alternation};
    special_tokens_.chat_format =
        std::make_shared<ChatFormat>(ChatFormat::Create(layout, tokenizer_).value());
  }
  void SetRecords(std::string_view lines) {
    options_.records_paths = {{scratch_.WriteFile("records.jsonl", lines)}};
  }
  TrainingData OpenTraining(const DocumentSet* trained_documents = nullptr) const {
    return {options_, tokenizer_, special_tokens_, trained_documents};
  }
  TestData OpenEvaluation(DatasetMode mode = DatasetMode::kTest) const {
    return {options_, tokenizer_, special_tokens_, mode};
  }

  // Returns the sample's text with each label range in brackets.
  std::string DecodeSample(const Sample& sample) const {
    const std::vector<int32_t> ids = sample.ReadAllTokens();
    const auto decode = [&](int64_t begin, int64_t end) {
      return tokenizer_.Decode(std::span(ids).subspan(begin, end - begin));
    };
    std::string text;
    int64_t offset = 0;
    for (const auto& [begin, end] : sample.label_ranges())
      text += decode(std::exchange(offset, end), begin) + "[" + decode(begin, end) + "]";
    return text + decode(offset, sample.size());
  }
  std::vector<std::string> DrawTrainingTexts(int sample_count) const {
    const TrainingData data = OpenTraining();
    std::vector<std::string> texts(sample_count);
    for (int index = 0; index < sample_count; ++index)
      texts[index] = DecodeSample(data.MakeTrainingSample({512, 1}, 1, 0, index));
    return texts;
  }
  std::vector<std::string> ListEvaluationTexts(DatasetMode mode) const {
    const TestData data = OpenEvaluation(mode);
    std::vector<std::string> texts(data.GetCoverage("records", 0).fitting_count);
    for (int64_t index = 0; index < std::ssize(texts); ++index)
      texts[index] = DecodeSample(data.MakeQuestion("records", 0, index).prompt);
    return texts;
  }
  static std::set<int> ParseFlightNumbers(const std::vector<std::string>& texts) {
    std::set<int> numbers;
    for (const std::string& text : texts)
      numbers.insert(std::stoi(text.substr(text.find("flight ") + 7)));
    return numbers;
  }
  // Expects that no flight is in training and in validation or testing.
  void ExpectUnseenFlights(int training_sample_count) const {
    const std::set<int> trained = ParseFlightNumbers(DrawTrainingTexts(training_sample_count));
    for (const DatasetMode mode : {DatasetMode::kHeldOut, DatasetMode::kTest}) {
      for (const int number : ParseFlightNumbers(ListEvaluationTexts(mode)))
        EXPECT_FALSE(trained.contains(number)) << "flight " << number;
    }
  }

  TemporaryDirectory scratch_;
  DataOptions options_{.tasks = {{"records"}}, .cache_directory = scratch_.path() / "cache"};
  Tokenizer tokenizer_ = MakeByteTokenizer();
  SpecialTokens special_tokens_ = FindSpecialTokens(tokenizer_);
};

TEST_F(RecordsTest, ChatLabelsAreTheAssistantTurns) {
  SetRecords(ConcatenateLines(10, 40, [](int number) {
    return FormatChatLine({"system:Be brief", std::format("user:{}?", number), "assistant:Yes",
                           "user:Sure?", "assistant:No", "user:Thanks"});
  }));
  const auto expected = testing::MatchesRegex(
      "S Be brief\nU ..\\?\nA \\[Yes<.endoftext.>\\]\nU Sure\\?\nA \\[No<.endoftext.>\\]");
  const TrainingData data = OpenTraining();
  EXPECT_TRUE(data.has_chats());
  const Sample sample = data.MakeTrainingSample({64, 1}, 1, 0, 0);
  EXPECT_THAT(DecodeSample(sample), expected);
  EXPECT_THAT(DecodeSample(data.MakeValidationQuestion({64, 1}, "records", 0).prompt), expected);
  EXPECT_THAT(ListEvaluationTexts(DatasetMode::kTest), ElementsAre(expected, expected, expected));
  EXPECT_EQ(data.GetTaskEligibility({sample.size() - 1, 1})[0].fitting_count, 24);
  EXPECT_EQ(data.GetTaskEligibility({sample.size() - 2, 1})[0].fitting_count, 0);
}

TEST_F(RecordsTest, ChatsAreSplitByAllSystemAndUserMessages) {
  // All chats share a system prompt and a first turn, and each question has three answers.
  SetRecords(ConcatenateLines(0, 300, [](int index) {
    return FormatChatLine({"system:You work at the information desk of an airport.",
                           "user:Translate each of my messages into French.", "assistant:OK",
                           "user:" + FormatGateQuestion(index / 3),
                           std::format("assistant:{}", index)});
  }));
  EXPECT_EQ(ListEvaluationTexts(DatasetMode::kTest).size(), 30);
  EXPECT_EQ(ParseFlightNumbers(ListEvaluationTexts(DatasetMode::kTest)).size(), 10);
  ExpectUnseenFlights(2000);
}

TEST_F(RecordsTest, UnusableChatsAreSkippedWithTheirLine) {
  const std::pair<std::string, std::string> cases[] = {
      {FormatChatLine({"user:a"}), "no assistant turn"},
      {FormatChatLine({"user:a", "assistant: "}), "an empty assistant turn"},
      {FormatChatLine({"user:a", "assistant:b", "tool:c"}), "the role \"tool\""},
      {FormatChatLine({"user:a", "user:b", "assistant:c"}), "to alternate"},
      {R"({"messages": [{"role": "assistant", "content": "", "tool_calls": [{"id": 1}]}]})"
       "\n",
       "tool calls"}};
  const std::string usable_lines = ConcatenateLines(0, 20, FormatGateChat);
  for (const auto& [line, problem] : cases) {
    SetRecords(usable_lines + line);
    EXPECT_THAT(OpenTraining().notes(),
                Contains(AllOf(HasSubstr("skipped 1 of 21"), HasSubstr("records.jsonl:21"),
                               HasSubstr(problem))));
    EXPECT_THAT(DrawTrainingTexts(100), testing::Each(HasSubstr("flight")));
    SetRecords(usable_lines + JoinStrings(std::views::repeat(line, 21), ""));
    EXPECT_USER_ERROR(OpenTraining(), "(21 of 41 records are unusable)");
  }
}

TEST_F(RecordsTest, SplitsDoNotDependOnTheChatFormat) {
  SetRecords(ConcatenateLines(0, 200, [](int number) {
    if (number % 3 > 0) return FormatGateChat(number);
    return FormatChatLine({"user:" + FormatGateQuestion(number), "user:Well?", "assistant:A"});
  }));
  const std::set<int> strict = ParseFlightNumbers(ListEvaluationTexts(DatasetMode::kTest));
  SetChatFormat(/*requires_alternation=*/false);
  std::set<int> expected = ParseFlightNumbers(ListEvaluationTexts(DatasetMode::kTest));
  EXPECT_GT(std::erase_if(expected, [](int number) { return number % 3 == 0; }), 0);
  EXPECT_EQ(strict, expected);
}

TEST_F(RecordsTest, ChatsNeedAChatFormat) {
  special_tokens_.chat_format = nullptr;
  special_tokens_.chat_refusal = "no template";
  SetRecords(ConcatenateLines(0, 1000, FormatGateChat));
  EXPECT_USER_ERROR(OpenTraining(), "records.jsonl has chats, but no template");
  EXPECT_FALSE(std::filesystem::exists(options_.cache_directory));
  SetRecords(FormatGatePair(99) + ConcatenateLines(0, 20, FormatGateChat));
  EXPECT_USER_ERROR(OpenEvaluation(), "records.jsonl has chats, but no template");
  EXPECT_USER_ERROR(TrainTokenizer(options_), "the model has no chat template");
  EXPECT_USER_ERROR(CollectAnswerClasses(options_), "chats need a decoder");
}

TEST_F(RecordsTest, APairTakesPrecedenceOverMessages) {
  const auto add_fields = [](std::string_view fields) {
    return ConcatenateLines(0, 20, [&](int number) {
      return FormatGateChat(number).insert(1, std::format(R"({} "prompt": "{}",)", fields, number));
    });
  };
  SetRecords(add_fields(R"("completion": "B",)"));
  EXPECT_THAT(DrawTrainingTexts(1)[0], testing::EndsWith("<|gen|>[B<|endoftext|>]"));
  SetRecords(add_fields(""));
  EXPECT_THAT(DrawTrainingTexts(1)[0], testing::EndsWith("\nA [A<|endoftext|>]"));
}

TEST_F(RecordsTest, ChatsAreSkippedIfHalfOfTheRecordsArePairs) {
  const std::string pairs = ConcatenateLines(0, 20, FormatGatePair);
  SetRecords(pairs);
  const TrainingData expected = OpenTraining();
  SetRecords(ConcatenateLines(20, 41, FormatGateChat) + pairs);
  EXPECT_THAT(DrawTrainingTexts(50),
              AllOf(Contains(HasSubstr("<|gen|>")), Contains(HasSubstr("U Which"))));
  SetRecords(ConcatenateLines(20, 40, FormatGateChat) + pairs);
  EXPECT_EQ(OpenTraining().fingerprint(), expected.fingerprint());
  special_tokens_.chat_format = nullptr;
  const TrainingData data = OpenTraining();
  EXPECT_EQ(data.fingerprint(), expected.fingerprint());
  EXPECT_FALSE(data.has_chats());
  EXPECT_THAT(data.notes(), Contains(HasSubstr("skipped 20 chats among 20 other records")));
}

TEST_F(RecordsTest, FieldsHaveTheUsersNames) {
  SetRecords(ConcatenateLines(0, 20, FormatGatePair));
  const std::string expected = OpenTraining().fingerprint();
  SetRecords(ConcatenateLines(0, 20, [](int number) {
    return std::format(R"({{"Instruction": "{}", "output": "A", "prompt": "{}"}})"
                       "\n",
                       FormatGateQuestion(number), number);
  }));
  options_.fields = {.prompt = "instruction", .completion = "output"};
  EXPECT_EQ(OpenTraining().fingerprint(), expected);
  options_.fields = {.text = "prompt", .label = "output"};
  EXPECT_THAT(CollectAnswerClasses(options_), ElementsAre("A"));
  for (const FieldNames& fields : {FieldNames{.prompt = "instruction", .completion = "answer"},
                                   FieldNames{.prompt = "input", .completion = "answer"}}) {
    options_.fields = fields;
    for (const char* text : {"records.jsonl:1", "\"answer\"", "Instruction, output", "data.fields"})
      EXPECT_USER_ERROR(OpenTraining(), text);
  }
}

TEST_F(RecordsTest, AGlobSelectsFilesAndTheirNamesDecideTheSplit) {
  scratch_.WriteFile("set/en-train.jsonl", ConcatenateLines(0, 20, FormatGatePair));
  scratch_.WriteFile("set/en-test.jsonl", ConcatenateLines(20, 22, FormatGatePair));
  scratch_.WriteFile("set/de-test.jsonl", ConcatenateLines(30, 32, FormatGatePair));
  options_.records_paths = {{scratch_.path() / "set/en-*"}};
  EXPECT_THAT(ParseFlightNumbers(ListEvaluationTexts(DatasetMode::kTest)), ElementsAre(20, 21));
}

TEST_F(RecordsTest, DataSetsMixByWeightAndShareTheirTrainedPrompts) {
  // The pairs are all training data, and ask half of the chats' questions.
  scratch_.WriteFile("pairs/train.jsonl", ConcatenateLines(0, 100, FormatGatePair));
  scratch_.WriteFile("pairs/test.jsonl", ConcatenateLines(150, 250, FormatGatePair));
  options_.records_paths = {
      {scratch_.WriteFile("chats.jsonl", ConcatenateLines(0, 200, FormatGateChat)), 3},
      {scratch_.path() / "pairs", 1}};
  const auto is_chat = [](const std::string& text) { return text.starts_with("U "); };
  EXPECT_NEAR(std::ranges::count_if(DrawTrainingTexts(2000), is_chat), 1500, 80);
  ExpectUnseenFlights(5000);
  EXPECT_THAT(OpenEvaluation().notes(),
              Contains(AllOf(HasSubstr("chats.jsonl: "), HasSubstr("also training data"))));
}

TEST_F(RecordsTest, AResumedRunBuildsNoCacheEntry) {
  const auto list_cache_files = [&] {
    std::map<std::filesystem::path, std::filesystem::file_time_type> times;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(options_.cache_directory))
      times[entry] = entry.last_write_time();
    return times;
  };
  special_tokens_ = {.classes = {"A"}};
  SetRecords(ConcatenateLines(0, 100, FormatGatePair));
  const TrainingData first = OpenTraining();
  const auto expected = list_cache_files();
  EXPECT_EQ(OpenTraining(&first.documents()).fingerprint(), first.fingerprint());
  EXPECT_EQ(list_cache_files(), expected);
}

TEST(DeferredDigestTest, EqualsADigestAndReadsItsInputOnce) {
  const TemporaryDirectory scratch;
  const DataCache cache(scratch.path());
  int write_count = 0;
  for (const std::string prefix : {"a", "a", "b"}) {
    DeferredDigest digest;
    digest.Update(prefix);
    digest.UpdateLazily("key", [&](Digest& sink) {
      ++write_count;
      sink.Update("middle");
    });
    digest.Update("z");
    EXPECT_EQ(digest.FinalizeHex(cache), Digest().Update(prefix + "middlez").FinalizeHex());
  }
  EXPECT_EQ(write_count, 2);
}

TEST_F(RecordsTest, FullCheckpointListOmitsUncheckableTestRecords) {
  SetRecords(ConcatenateLines(0, 200, FormatGatePair));
  std::vector<uint64_t> test_hashes;
  for (const int number : ParseFlightNumbers(ListEvaluationTexts(DatasetMode::kTest)))
    test_hashes.push_back(HashText(FormatGateQuestion(number)));
  std::ranges::sort(test_hashes);
  std::vector<uint64_t> hashes(DocumentSet::kMaxSize);
  std::ranges::iota(hashes, 0);
  hashes.back() = test_hashes[4];
  DocumentSet trained;
  trained.Insert(hashes);
  const TestData data(options_, tokenizer_, special_tokens_, DatasetMode::kTest, {}, &trained);
  EXPECT_EQ(data.GetCoverage("records", 0).fitting_count, 4);
  EXPECT_THAT(data.notes(), AllOf(Contains(HasSubstr("1 of 20 test records")),
                                  Contains(HasSubstr("15 more test records may be"))));
}

}  // namespace
}  // namespace baton::test
