#include "data/formats/file_parts.h"

#include <format>
#include <nlohmann/json.hpp>

#include "data/formats/text_reader.h"
#include "data/formats/unicode.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Returns a line for each record of `reader`, with all that a caller can see of it.
std::vector<std::string> DescribeRecords(RecordReader& reader) {
  std::vector<std::string> lines;
  while (const std::optional<Record> record = reader.ReadNext()) {
    std::string line = std::filesystem::path(reader.GetLocation()).filename().string();
    for (const auto& [name, value] : record->fields) line += std::format(" {}={}", name, value);
    if (record->messages && !*record->messages) line += " " + record->messages->error();
    for (const auto& [role, content] : record->messages.value_or(Conversation()).value_or({}))
      line += std::format(" {}:{}", role, content);
    lines.push_back(record->problem.empty() ? line : line + " " + record->problem);
  }
  return lines;
}

class FilePartsTest : public ::testing::Test {
 protected:
  // Also checks that the parts of any size, loaded in any order, give the same records.
  std::vector<std::string> ReadRecords(const std::filesystem::path& path) {
    const std::vector<std::string> expected = DescribeRecords(*RecordReader::Open(path, schema_));
    for (const int64_t part_bytes : {1, 40, 2000, 1 << 20}) {
      const std::vector<FilePart> parts = ListRecordParts(path, part_bytes);
      PartLoader loader(path, schema_);
      std::vector<std::string> actual(expected.size());
      for (size_t first_index = 0; first_index < 3; ++first_index) {
        for (size_t index = first_index; index < parts.size(); index += 3) {
          int64_t record_index = parts[index].first_record_index;
          for (const std::string& line : DescribeRecords(*loader.Load(parts[index]).records))
            actual.at(record_index++) += line;
        }
      }
      EXPECT_EQ(actual, expected) << path << " in parts of " << part_bytes << " bytes";
      if (part_bytes == 1) {
        EXPECT_EQ(parts.size(), expected.size());
      }
    }
    return expected;
  }
  std::vector<std::string> ReadJson(std::string_view text) {
    return ReadRecords(scratch_.WriteFile("f", text));
  }

  RecordSchema schema_ = RecordSchema::ForRecords({});
  TemporaryDirectory scratch_;
};

TEST_F(FilePartsTest, MalformedLinesAreReportedAndTheNextLineIsRead) {
  const std::string good = "{\"text\": \"a\"}\n";
  for (const auto& [line, problem] : std::vector<std::pair<std::string, std::string>>{
           {R"({"text": "cut)", "no closing quote"},
           {R"({"text": )", "no closing brace"},
           {R"({"text": "b", "meta": {"a": 1})", "no closing brace"},
           {R"({"text": "cut{"text": "appended"})", "no closing quote"},
           {"{\"text\": \"caf\xE9\"}", "not UTF-8"},
           {R"({"text": "\ud83d"})", "surrogate"},
           {R"({"text": "b", "Text": "c"})", "twice"},
           {"{'text': 'b'}", "within the record"},
           {"{\"a\":" + std::string(32, '[') + std::string(32, ']') + "}", "nests deeper"},
           {"null", "expected a JSON object"}}) {
    EXPECT_THAT(
        ReadJson(std::format("{0}{1}\n{0}{0}", good, line)),
        ElementsAre("f:1: record 1 text=a", AllOf(HasSubstr("f:2: record 2 "), HasSubstr(problem)),
                    "f:3: record 3 text=a", "f:4: record 4 text=a"));
  }
  EXPECT_THAT(
      ReadJson(good + "{\n \"a\": \"cut\n \"b\": [\n  {\"text\": \"nested\"}\n ]\n}\n" + good),
      ElementsAre(HasSubstr("text=a"), HasSubstr("quote"), "f:8: record 3 text=a"));
  EXPECT_USER_ERROR(ReadJson(good + "a,b\nc,d\n"),
                    "f:2: record 2: expected a JSON object, but found \"a,b\" (2 of 3");
}

TEST_F(FilePartsTest, AcceptsWhatPythonWrites) {
  EXPECT_THAT(
      ReadJson(
          AddBomAndCrlf(R"({"TEXT": "NaN \\", "a": [NaN, -Infinity], "label": 1.0} {"label": true}

{
  "text": "old", "text": "\ud83d\ude00 \"{", "id": 123456789012345678901234567890
}
)") + AddBomAndCrlf(R"({"text": 5, "label": -3})")),
      ElementsAre("f:1: record 1 label=1 text=NaN \\", "f:1: record 2 label=true",
                  "f:3: record 3 text=😀 \"{", "f:6: record 4 label=-3"));
  schema_ = RecordSchema::ForRecords({.text = "body", .label = "stars"});
  EXPECT_THAT(ReadJson(R"([{"Body": "a", "Stars": 5, "label": 1},)"
                       "\n"
                       R"({"text": "b"}])"),
              ElementsAre("f:1: record 1 body=a stars=5", "f:2: record 2"));
}

TEST_F(FilePartsTest, MutatedFilesAgreeWithAnotherParser) {
  Rng rng(3);
  const std::string record = R"({"text": "a \"b\" \\", "meta": {"k": [1, {"text": "c"}]}})";
  int malformed_count = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const std::string line = "{" + MutateText(record.substr(1), "{}[],\"\\ :", rng);
    const std::vector<std::string> lines =
        ReadJson(std::format("{0}\n{1}\n{0}\n{0}\n", record, line));
    ASSERT_GE(lines.size(), 4) << line;
    EXPECT_THAT(lines[lines.size() - 2], ::testing::MatchesRegex("f:3: record . text=a.*")) << line;
    const auto json = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    malformed_count += json.is_discarded() ? 1 : 0;
    if (json.contains("text") && json["text"].is_string()) {
      EXPECT_EQ(lines[1], "f:2: record 2 text=" + json["text"].get<std::string>());
    }
  }
  EXPECT_TRUE(malformed_count > 100 && malformed_count < 380) << malformed_count;
}

TEST_F(FilePartsTest, TextBlocksSplitNoCharacterOrLineBreak) {
  Rng rng(4);
  std::string expected;
  for (int i = 0; i < 500; ++i) expected += std::array{"a", "é", "😀", "\n", " "}[rng.NextIndex(5)];
  const auto path = scratch_.WriteFile("f", AddBomAndCrlf(expected));
  for (const size_t block_bytes : {1, 7, 100}) {
    std::string actual;
    for (InputStream stream(path); !stream.Peek(1).empty();) {
      const std::string block = ReadText(stream, block_bytes);
      EXPECT_TRUE(IsUtf8(block) && block.size() <= block_bytes + 3) << block;
      actual += block;
    }
    EXPECT_EQ(actual, expected);
  }
}

// write_files.py states what each file holds in expected.json.
TEST_F(FilePartsTest, ReadsFilesWrittenByPython) {
  const char* python = std::getenv("BATON_PYTHON");
  if (python == nullptr) GTEST_SKIP() << "BATON_PYTHON isn't set";
  const std::string command = std::format("'{}' '{}/tests/data/formats/write_files.py' '{}'",
                                          python, BATON_SOURCE_DIR, scratch_.path().string());
  ASSERT_EQ(std::system(command.c_str()), 0) << command;  // NOLINT(bugprone-command-processor)
  const auto expected = nlohmann::json::parse(std::ifstream(scratch_.path() / "expected.json"));
  ASSERT_GT(expected.size(), 40);
  for (const auto& [name, content] : expected.items()) {
    SCOPED_TRACE(name);
    const std::filesystem::path path = scratch_.path() / name;
    if (content.is_string()) {
      EXPECT_USER_ERROR(ListRecordParts(path, 100), content.get<std::string>());
    } else {
      EXPECT_EQ(ReadRecords(path), content.get<std::vector<std::string>>());
    }
  }
}

}  // namespace
}  // namespace baton::test
