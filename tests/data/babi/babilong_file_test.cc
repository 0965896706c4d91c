#include "data/babi/babilong_file.h"

#include <format>
#include <nlohmann/json.hpp>

#include "tests/data/support.h"

namespace baton {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kRecord =
    R"({"target": "attic", "input": "Ann is in the attic.", "question": "Where is Ann? "})";

class BabilongFileTest : public ::testing::Test {
 protected:
  std::vector<BabilongRecord> ReadRecords(std::string_view text, std::string_view name = "f.json") {
    BabilongFile file(scratch_.WriteFile(name, text));
    std::vector<BabilongRecord> records;
    while (auto record = file.ReadNext()) records.push_back(*record);
    EXPECT_FALSE(file.ReadNext());
    skipped_note_ = file.skipped().Summarize("");
    return records;
  }

  std::string skipped_note_;

  test::TemporaryDirectory scratch_;
};

TEST_F(BabilongFileTest, ReadsJsonArraysAndJsonLines) {
  Rng rng(1);
  for (int iteration = 0; iteration < 100; ++iteration) {
    Json array = Json::array();
    std::string lines;
    for (int64_t count = rng.NextInt(1, 4); count > 0; --count) {
      array.push_back({{"input", test::MutateText("\\\"{}[]\\\\\"", "\\\"{}\n", rng) + "\u00e9"},
                       {"question", "Q"},
                       {"target", std::to_string(count)},
                       {"more", {{"nested", {1, "}"}}}}});
      lines += array.back().dump(-1, ' ', iteration % 2 == 0) + "\n\n";
    }
    for (const std::string& text :
         {array.dump(), lines, test::AddBomAndCrlf(array.dump(2)), test::AddBomAndCrlf(lines)}) {
      const std::vector<BabilongRecord> records = ReadRecords(text);
      ASSERT_EQ(records.size(), array.size());
      for (size_t index = 0; index < records.size(); ++index) {
        EXPECT_EQ(records[index].input, array[index]["input"].get<std::string>());
        EXPECT_EQ(records[index].target, array[index]["target"].get<std::string>());
      }
    }
  }
}

TEST_F(BabilongFileTest, AcceptsMutatedArrayOnlyIfValidJson) {
  Rng rng(2);
  int rejected_count = 0;
  for (int iteration = 0; iteration < 1000; ++iteration) {
    const std::string text =
        '[' + test::MutateText(std::format("{0},{0}]", kRecord), "{}[],\"\\\n :", rng);
    try {
      const size_t count = ReadRecords(text).size();
      ASSERT_TRUE(Json::accept(text)) << text;
      EXPECT_EQ(count + (skipped_note_.starts_with("skipped 1 of") ? 1 : 0),
                Json::parse(text).size());
    } catch (const UserError&) {
      ++rejected_count;
    }
  }
  EXPECT_TRUE(rejected_count > 300 && rejected_count < 900) << rejected_count;
}

TEST_F(BabilongFileTest, ErrorsReportLineAndRecordNumber) {
  const auto read_as_second_record = [&](std::string_view text) {
    ReadRecords(std::format("{}\n\n{}", kRecord, text));
  };
  read_as_second_record(R"({"input": "", "question": "", "score": NaN})");
  EXPECT_THAT(skipped_note_,
              ::testing::HasSubstr("f.json:3: record 2: it has no field \"target\""));
  EXPECT_USER_ERROR(read_as_second_record(R"({"input": 1} {})"),
                    "\"input\" that is a string; its fields are input (2 of 3 records");
  EXPECT_USER_ERROR(ReadRecords("\x28\xB5\x2F\xFD"), "compressed with zstd");
  EXPECT_USER_ERROR(read_as_second_record(R"({"input": "cut)"),
                    "f.json:3: record 2: the file ends");
  EXPECT_USER_ERROR(read_as_second_record("{'input': 1}"), "f.json:3: record 2: within the record");
  EXPECT_USER_ERROR(ReadRecords(std::format("[{}", kRecord)), "closing ]");
  EXPECT_USER_ERROR(ReadRecords("input,target"), "JSON array or JSON Lines");
  EXPECT_TRUE(ReadRecords(" [ ] ").empty());
  EXPECT_TRUE(ReadRecords("").empty());
}

TEST_F(BabilongFileTest, TaskComesFromCallerPathOrText) {
  const auto describe = [&](std::string_view name, std::string_view task = "") {
    const auto path = scratch_.WriteFile(name, kRecord);
    return BabilongFile(path, task).ReadNext()->task + ' ' + ParseFileName(path).length;
  };
  EXPECT_EQ(describe("x/qa12-8k.jsonl"), "qa12 8k");
  EXPECT_EQ(describe("QA2/10M.json"), "qa2 10M");
  EXPECT_EQ(describe("qa3-run/0k.json", "QA11"), "qa11 0k");
  EXPECT_USER_ERROR(describe("0k/qa3_0.json", "QA11"), "names qa3");
  EXPECT_USER_ERROR(describe("qa3/0k.json", "QA11"), "names qa3");
  EXPECT_EQ(describe("x/mine.json"), "qa1 ");
  EXPECT_EQ(ReadRecords(R"({"input": "Bill is either in the park or the school.", "target": "maybe",
                     "question": "Is Bill in the park?"})")[0]
                .task,
            "qa10");
  EXPECT_EQ(ReadRecords(R"({"input": "", "question": "Why?", "target": "so"})")[0].task, "");
}

TEST_F(BabilongFileTest, CanonicalizesTargets) {
  const auto read_target = [&](std::string_view name, std::string_view text) {
    return ReadRecords(Json{{"input", ""}, {"question", "?"}, {"target", text}}.dump(), name)[0]
        .target;
  };
  EXPECT_EQ(read_target("qa1.json", " GARDEN. "), "garden");
  EXPECT_EQ(read_target("qa5.json", "fred"), "Fred");
  EXPECT_EQ(read_target("qa8.json", "Milk, apple"), "milk,apple");
  EXPECT_EQ(read_target("qa19.json", "N,W"), "n,w");
  EXPECT_EQ(read_target("qa1.json", "Attic."), "Attic.");
  EXPECT_EQ(read_target("x/mine.json", "Garden"), "Garden");
  EXPECT_EQ(read_target("x/mine.json", "."), ".");
}

TEST_F(BabilongFileTest, PromptIsContextQuestionGen) {
  const Tokenizer tokenizer = test::MakeByteTokenizer();
  const auto decode_prompt = [&](bool trim) {
    const BabilongRecord record = ReadRecords(kRecord)[0];
    return tokenizer.Decode(TokenizeRecord(record, tokenizer, FindSpecialTokens(tokenizer), trim)
                                .prompt.ReadAllTokens());
  };
  EXPECT_EQ(decode_prompt(true), "Ann is in the attic.Where is Ann?<|gen|>");
  EXPECT_EQ(decode_prompt(false), "Ann is in the attic.Where is Ann? <|gen|>");
}

TEST_F(BabilongFileTest, InfersTheTaskOfReleasedFiles) {
  REQUIRE_SHARED("data/babilong");
  int record_count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(test::GetSharedPath("data/babilong"))) {
    const auto neutral_path = scratch_.path() / "nameless";
    std::filesystem::remove(neutral_path);
    std::filesystem::create_symlink(entry.path(), neutral_path);
    for (BabilongFile file(neutral_path); const auto record = file.ReadNext(); ++record_count) {
      EXPECT_EQ(record->task, entry.path().filename().string().substr(0, 3));
    }
  }
  EXPECT_EQ(record_count, 12);
}

}  // namespace
}  // namespace baton
