// The pipelines of Llama 2, Mistral, Gemma, Qwen and RoBERTa, and the code that encodes a text in
// parts with a tokenizer that inserts a prefix space.
#include <format>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "data/babi/story_items.h"
#include "data/corpus/corpus.h"
#include "data/scoring/question.h"
#include "data/tokenizer/special_tokens.h"
#include "model/io/pretrained_tokenizer.h"
#include "tests/data/tokenizer/support.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Ids = std::vector<int32_t>;
using Json = nlohmann::json;
using test::ReadFileBytes;

// Checks Encode and EncodeStream on `texts`, with and without special tokens, and the framing ids.
void ExpectSameIds(const fs::path& path, const std::vector<std::string>& texts,
                   const Json& expected) {
  SCOPED_TRACE(path.string());
  const PretrainedTokenizer files = ReadPretrainedTokenizer(path);
  const Tokenizer plain(files.json);
  for (const auto& [key, tokenizer] :
       {std::pair("ids", plain), {"parsed_ids", plain.WithSpecialTokenParsing()}}) {
    for (size_t index = 0; index < texts.size(); ++index) {
      SCOPED_TRACE(std::format("{} of text {}: {:?}", key, index, texts[index].substr(0, 60)));
      const auto ids = expected.at(key).at(index).get<Ids>();
      ASSERT_EQ(tokenizer.Encode(texts[index]), ids);
      ASSERT_EQ(test::EncodeInSmallBlocks(tokenizer, texts[index]), ids);
    }
  }
  std::vector<int64_t> framing_ids = files.leading_ids;
  framing_ids.append_range(files.trailing_ids);
  if (!files.cls_token.empty())
    framing_ids = {plain.FindToken(files.cls_token).value_or(-1),
                   plain.FindToken(files.sep_token).value_or(-1)};
  EXPECT_EQ(Json(framing_ids), expected.at("ids_of_empty_text"));
}

TEST(TokenizerPipelines, EqualTokenizersAndAutoTokenizer) {
  REQUIRE_SHARED("data/books");
  const std::string python = GetEnvironmentVariable("BATON_PYTHON");
  if (python.empty() && !test::IsRunningInCi()) GTEST_SKIP() << "BATON_PYTHON isn't set";
  const test::TemporaryDirectory scratch;
  const std::string command = std::format(
      "TRANSFORMERS_VERBOSITY=error '{}' '{}/tests/data/tokenizer/write_pipelines.py' '{}' '{}'",
      python, BATON_SOURCE_DIR, test::GetSharedPath("data/books/test/pg11.txt").string(),
      scratch.path().string());
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  const auto texts =
      Json::parse(ReadFileBytes(scratch.path() / "texts.json")).get<std::vector<std::string>>();
  int pipeline_count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(scratch.path())) {
    if (!entry.is_directory()) continue;
    ++pipeline_count;
    const Json expected = Json::parse(ReadFileBytes(entry.path() / "expected.json"));
    ExpectSameIds(entry.path() / "tokenizer.json", texts, expected.at("file"));
    ExpectSameIds(entry.path(), texts, expected.at("directory"));
    const Tokenizer tokenizer(ReadFileBytes(entry.path() / "tokenizer.json"));
    for (size_t index = 0; const Json& decoded : expected.at("decoded")) {
      EXPECT_TRUE(tokenizer.Decode(expected.at("file").at("ids").at(index).get<Ids>()) ==
                  decoded.get<std::string>())
          << entry.path() << ", text " << index;
      ++index;
    }
  }
  EXPECT_EQ(pipeline_count, 20);
}

constexpr int32_t kSpace = 256, kBos = 257, kEos = 258;

// Llama 2's pipeline without merges. The id of a byte other than the space is its value.
Json MakeLlama2Json() {
  Json json = Json::parse(R"({
    "added_tokens": [{"content": "<s>", "special": true}, {"content": "<eos>", "special": true}],
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "\u2581"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"}]},
    "model": {"type": "BPE", "byte_fallback": true, "vocab": {"\u2581": 256}, "merges": []}})");
  for (int byte = 0; byte < 256; ++byte)
    json["model"]["vocab"][std::format("<0x{:02X}>", byte)] = byte;
  return json;
}

class PrefixSpaceTest : public ::testing::Test {
 protected:
  Tokenizer tokenizer_{MakeLlama2Json().dump()};
  SpecialTokens special_tokens_{.gen = 'G', .eos = kEos, .bos = kBos};
  test::TemporaryDirectory scratch_;
};

TEST_F(PrefixSpaceTest, OnlyTheStartOfATextGetsOne) {
  EXPECT_EQ(special_tokens_.EncodePrompt("a", tokenizer_), (Ids{kBos, kSpace, 'a', 'G'}));
  EXPECT_EQ(special_tokens_.EncodeQuestion("a", tokenizer_), (Ids{'a', 'G'}));
  EXPECT_EQ(special_tokens_.EncodeAnswer(" a", tokenizer_), (Ids{kSpace, 'a', kEos}));
  EXPECT_EQ(special_tokens_.DecodeAnswer(Ids{kSpace, 'a', kEos}, tokenizer_), " a");
  EXPECT_EQ(FindSpecialTokens(tokenizer_).gen, 'G');
  const std::string long_text(200000, 'a');
  EXPECT_TRUE(tokenizer_.EncodeContinuation(long_text) == Ids(long_text.size(), 'a'));
  EXPECT_TRUE(tokenizer_.Decode(tokenizer_.Encode(long_text)) == long_text);
  EXPECT_EQ(tokenizer_.Normalize("a\u2581b c"), "a b c");
}

TEST_F(PrefixSpaceTest, CorpusHasOnePerDocument) {
  std::string document;
  while (document.size() < 5000) document += "Some words. ";
  scratch_.WriteFile("books/train/a.txt", document);
  scratch_.WriteFile("books/train/b.txt", "End.");
  scratch_.WriteFile("books/test/c.txt", "Test.");
  DataOptions options;
  options.noise = scratch_.path() / "books";
  options.cache_directory = scratch_.path() / "cache";
  const auto decode_corpus = [&](const CorpusSource& source) {
    const Corpus corpus(source, tokenizer_, Split::kTrain);
    Ids ids(corpus.size());
    corpus.Read(0, ids);
    return tokenizer_.DecodeContinuation(ids);
  };
  EXPECT_EQ(decode_corpus(CorpusSource::ForNoise(options)), " " + document + "End.");
  CorpusSource text_source = CorpusSource::ForText(options);
  text_source.separator = {kEos, kBos};
  EXPECT_EQ(decode_corpus(text_source), " " + document + "<eos><s> End.");
}

TEST_F(PrefixSpaceTest, StoryHasOneOnlyInItsOpening) {
  const Story story{.statements = {"A.", "B."},
                    .queries = {{.statement_count = 2, .question = "C?", .answer = "D"}}};
  DataOptions options;
  options.separators = SeparatorStyle::kVaried;
  const StoryItemSet items({&story, 1}, tokenizer_, special_tokens_, options,
                           [](const StoryItem&) { return 0; });
  const StoryItemSet::Phrase& statement = items.phrase(items.GetStatementPhrases(items[0])[1]);
  EXPECT_EQ(items.phrase(items[0].opening_phrase).ids, (Ids{kSpace, 'A', '.'}));
  EXPECT_EQ(statement.ids, (Ids{kSpace, 'B', '.'}));
  EXPECT_EQ(statement.ids_after_line_breaks[0], (Ids{'\n', 'B', '.'}));
  EXPECT_EQ(items.context_endings(), (std::vector<Ids>{{'\n'}, {kSpace}}));
  EXPECT_EQ(items.phrase(items[0].question_phrase).ids, (Ids{'C', '?', 'G'}));
}

TEST(CorpusCache, DependsOnTheTokenizerDialect) {
  const test::TemporaryDirectory scratch;
  scratch.WriteFile("books/train/a.txt", "Word.");
  scratch.WriteFile("books/test/b.txt", "Test.");
  const CorpusSource source{scratch.path() / "books", DataCache(scratch.path() / "cache"), true};
  Json json = Json::parse(test::MakeByteTokenizer().json());
  json["added_tokens"].push_back({{"id", 300}, {"content", "Word"}});
  for (const auto& [dialect, expected_id] :
       {std::pair(TokenizerDialect::kTokenizers, 258), {TokenizerDialect::kLegacy, 300}}) {
    Ids ids(2);
    Corpus(source, Tokenizer(json.dump(), "test", dialect), Split::kTrain).Read(0, ids);
    EXPECT_EQ(ids, (Ids{expected_id, '.'}));
  }
}

TEST_F(PrefixSpaceTest, DoesNotCountInBitsPerByte) {
  const Sample sample(Ids{kBos, kSpace, 'a', kSpace, 0xC3, 0xA9, kEos, kBos, kSpace, 'b'}, 9);
  EXPECT_EQ(CountLabelBytes(sample, tokenizer_, special_tokens_, /*starts_document=*/true), 5);
  EXPECT_EQ(CountLabelBytes(sample, tokenizer_, special_tokens_), 6);
}

TEST(SentencePiece, EndOfTextIsASpecialToken) {
  Json json = MakeLlama2Json();
  json["added_tokens"].push_back({{"content", "</s>"}, {"special", false}});
  EXPECT_EQ(FindEndOfText(Tokenizer(json.dump())), kEos);
}

TEST(SentencePiece, RejectsUnsupportedFeaturesByName) {
  const auto parse_with_override = [](const char* pointer, const Json& value) {
    Json json = MakeLlama2Json();
    json[Json::json_pointer(pointer)] = value;
    return Tokenizer(json.dump());
  };
  EXPECT_USER_ERROR(parse_with_override("/model/byte_fallback", false), "without byte_fallback");
  EXPECT_USER_ERROR(parse_with_override("/model/ignore_merges", true), "ignore_merges");
  EXPECT_USER_ERROR(parse_with_override("/model/vocab", {{"\u2581", 0}}), "the token <0x00>");
  EXPECT_USER_ERROR(parse_with_override("/model/merges/0", "<0x41> a"), "the merge '<0x41> a'");
  EXPECT_USER_ERROR(parse_with_override("/normalizer/normalizers/1/content", "_"), "Replace");
  EXPECT_USER_ERROR(parse_with_override("/normalizer/normalizers/1/type", "NFC"),
                    "Prepend without");
  EXPECT_USER_ERROR(parse_with_override("/pre_tokenizer/type", "Digits"), "Digits with metaspaces");
  EXPECT_USER_ERROR(
      parse_with_override("/pre_tokenizer", {{"type", "Metaspace"}, {"replacement", "\u2581"}}),
      "after the normalizer Prepend");
}

}  // namespace
}  // namespace baton
