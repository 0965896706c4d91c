#include "data/tokenizer/tokenizer.h"

#include <format>
#include <nlohmann/json.hpp>

#include "base/environment.h"
#include "data/babi/stories.h"
#include "data/formats/unicode.h"
#include "data/mix.h"
#include "data/tokenizer/tokenizer_json.h"
#include "tests/data/support.h"
#include "tests/data/tokenizer/support.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using test::EncodeInSmallBlocks;
using test::GetSharedPath;
using test::ReadFileBytes;

constexpr const char* kGpt2 = "data/tokenizers/gpt2/tokenizer.json";
constexpr const char* kNeox = "data/tokenizers/gpt-neox/tokenizer.json";

Tokenizer LoadTokenizer(const fs::path& path) {
  return Tokenizer(ReadFileBytes(path), path.string());
}

// Returns a random mix of whitespace, whole and partial added tokens, combining marks and invalid
// UTF-8.
std::string MakeEdgeCaseText(uint64_t seed, int fragment_count) {
  constexpr std::string_view kFragments[] = {" ",          " ",
                                             "  ",         "                 ",
                                             "\n",         "\r\n",
                                             "\t",         "the",
                                             "Mary",       "a",
                                             "'s",         "'LL",
                                             "'",          "7",
                                             "2024",       "...",
                                             "!",          "<|endoftext|>",
                                             "<|end",      "[SEP]",
                                             "[SE",        "P]",
                                             "\u0130",     "\u03a3",
                                             "\u200b",     "<|gen|>",
                                             "e\u0301",    "\u0323",
                                             "\u00e9",     "\u00a0",
                                             "\u180e",     "\u2028",
                                             "\u0085",     "\u3000",
                                             "\u1100",     "\u1161",
                                             "\u11a8",     "\u65e5\u672c",
                                             "\u0663",     "\u00bd",
                                             "\U0001f642", "\u212b",
                                             "\ufeff",     "\xe9",
                                             "\xf0\x9f",   "\x80",
                                             "\x1f",       "\xed\xa0\x80"};
  Rng rng(seed);
  std::string text;
  while (fragment_count-- > 0) text += kFragments[rng.NextIndex(std::size(kFragments))];
  return text;
}

// Returns a tokenizer with GPT-2's vocabulary and `first_step` prepended to its pre-tokenizer.
Tokenizer MakeGpt2Variant(const Json& first_step, bool use_regex, bool ignore_merges) {
  Json json = Json::parse(ReadFileBytes(GetSharedPath(kGpt2)));
  json["pre_tokenizer"]["use_regex"] = use_regex;
  json["pre_tokenizer"] = {{"type", "Sequence"},
                           {"pretokenizers", {first_step, json["pre_tokenizer"]}}};
  json["model"]["type"] = "BPE";
  json["model"]["ignore_merges"] = ignore_merges;
  // With half of the merges removed, only ignore_merges can produce the remaining tokens.
  Json& merges = json["model"]["merges"];
  merges.erase(merges.begin() + std::ssize(merges) / 2, merges.end());
  return Tokenizer(json.dump());
}

Json MakeSplitStep(std::string_view pattern) {
  return {{"type", "Split"},
          {"pattern", {{"Regex", pattern}}},
          {"behavior", "Isolated"},
          {"invert", false}};
}

// Returns a tokenizer.json with the pre-tokenizer `step`, in which all pairs of common bytes are
// merges, so that the ids reveal nearly every word boundary.
std::string MakeSplitTokenizerJson(const Json& step) {
  static const Json kPairs = [] {
    BpeModel model;
    const auto add_token = [&](const std::string& token) {
      model.tokens.emplace_back(token, model.tokens.size());
    };
    for (int byte = 0; byte < 256; ++byte) add_token(std::string(1, static_cast<char>(byte)));
    const std::string bytes =
        " \n\t!'.027LMSaehrsty\xa0\xa5\xa9\xac\xbd\xc2\xc3\xe3\xe6\xf0\x80\x82";
    for (const char left : bytes) {
      for (const char right : bytes) {
        model.merges.emplace_back(std::string(1, left), std::string(1, right));
        add_token({left, right});
      }
    }
    return Json::parse(FormatTokenizerJson(model, {}));
  }();
  Json json = kPairs;
  json["pre_tokenizer"]["use_regex"] = false;
  json["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", {step, json["pre_tokenizer"]}}};
  return json.dump();
}

// Concatenates `before` + c + `after` for each code point c of planes 0 and 1 and the tags of
// plane 14.
std::string SurroundEveryCodePoint(std::string_view before, std::string_view after) {
  std::string text;
  for (int32_t c = 1; c < 0xE0200; c = c == 0xD7FF ? 0xE000 : c == 0x1FFFF ? 0xE0000 : c + 1) {
    text.append(before).append(EncodeUtf8(c)).append(after);
  }
  return text;
}

// Compares ids with those of Python's `tokenizers`, which $BATON_PYTHON must provide.
class AgainstPython : public ::testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_SHARED("data/books");
    if (!GetEnvironmentVariable("BATON_PYTHON").empty()) return;
    if (test::IsRunningInCi()) FAIL() << "BATON_PYTHON isn't set";
    GTEST_SKIP() << "BATON_PYTHON isn't set";
  }

  // Returns a pretrained model's tokenizer.json, or an empty string if the download fails.
  std::string DownloadTokenizerJson(const char* model) {
    const fs::path path = scratch_.path() / "tokenizer.json";
    const std::string command = std::format(
        "'{}' -c 'import tokenizers; tokenizers.Tokenizer.from_pretrained(\"{}\").save(\"{}\")'",
        GetEnvironmentVariable("BATON_PYTHON"), model, path.string());
    // NOLINTNEXTLINE(bugprone-command-processor)
    if (std::system(command.c_str()) == 0) return ReadFileBytes(path);
    EXPECT_FALSE(test::IsRunningInCi()) << model << " can't be downloaded";
    return "";
  }

  static std::vector<fs::path> ListBooks(const char* directory) {
    std::vector<fs::path> books;
    for (const auto& entry : fs::recursive_directory_iterator(GetSharedPath(directory))) {
      if (entry.is_regular_file()) books.push_back(entry.path());
    }
    return books;
  }

  // Compares the ids of `files` and of two edge-case texts. The latter are also encoded in blocks.
  void ExpectSameIds(const Tokenizer& tokenizer,
                     std::vector<fs::path> files = {GetSharedPath("data/books/test/pg11.txt")}) {
    files.push_back(scratch_.WriteFile("edge_cases", MakeEdgeCaseText(1, 20000)));
    files.push_back(
        scratch_.WriteFile("huge", std::string(70000, 'a') + std::string(70000, ' ') + "b"));
    std::string command = std::format("'{}' '{}/tests/data/reference_ids.py' '{}' '{}'",
                                      GetEnvironmentVariable("BATON_PYTHON"), BATON_SOURCE_DIR,
                                      scratch_.WriteFile("t.json", tokenizer.json()).string(),
                                      scratch_.path().string());
    for (const fs::path& file : files) command += std::format(" '{}'", file.string());
    if (tokenizer.parses_special_tokens()) command += " --parse-special-tokens";
    ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
    for (size_t index = 0; index < files.size(); ++index) {
      const std::vector<int32_t> expected =
          test::ReadIds(scratch_.path() / std::format("{}.ids", index));
      const std::string text = ReadFileBytes(files[index]);
      EXPECT_TRUE(tokenizer.Encode(text) == expected) << files[index];
      if (index + 2 >= files.size()) EXPECT_TRUE(EncodeInSmallBlocks(tokenizer, text) == expected);
    }
  }

  test::TemporaryDirectory scratch_;
};

TEST_F(AgainstPython, Gpt2OnEveryBook) {
  const std::vector<fs::path> books = ListBooks("data/books");
  ASSERT_EQ(books.size(), 33);
  ExpectSameIds(LoadTokenizer(GetSharedPath(kGpt2)), books);
}

TEST_F(AgainstPython, NeoxWithNfcAndAddedSpaces) {
  ExpectSameIds(LoadTokenizer(GetSharedPath(kNeox)), ListBooks("data/books/test"));
}

TEST_F(AgainstPython, SmolLm2WithSingleDigits) {
  const std::string json = DownloadTokenizerJson("HuggingFaceTB/SmolLM2-135M");
  if (json.empty()) GTEST_SKIP();
  ExpectSameIds(Tokenizer(json), ListBooks("data/books/test"));
}

TEST_F(AgainstPython, BertWordPiece) {
  const std::string text = DownloadTokenizerJson("google-bert/bert-base-uncased");
  if (text.empty()) GTEST_SKIP();
  ExpectSameIds(Tokenizer(text), ListBooks("data/books/test"));
  EXPECT_EQ(FindClsAndSep(Tokenizer(text)), std::pair(101, 102));
  EXPECT_USER_ERROR(FindSpecialTokens(Tokenizer(text)), "WordPiece cannot decode");
  for (const bool lower_case : {false, true}) {
    Json json = Json::parse(text);
    json["normalizer"].update({{"lowercase", lower_case},
                               {"strip_accents", false},
                               {"handle_chinese_chars", lower_case}});
    ExpectSameIds(Tokenizer(json.dump()), {});
  }
}

TEST_F(AgainstPython, SplitAndIgnoreMergesAsInLlama3) {
  const char* pattern = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
                        R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  ExpectSameIds(MakeGpt2Variant(MakeSplitStep(pattern), false, true));
}

TEST_F(AgainstPython, OnigurumaSplitPatterns) {
  const fs::path text =
      scratch_.WriteFile("han", "\u65e5\u3002\u672c\u3002a \u00bd\u00bda \n \nhe's HE'S");
  for (const char* pattern : {R"([\p{L}&&[^\p{Han}]]+|[^ e[\d\n]]{,2})", R"(\p{Han}+|\w+|\s$)",
                              R"(\d*)", R"('(?i:[sdmt]|ll)|(?=[\u00e9t\x20])|\W.)"}) {
    SCOPED_TRACE(pattern);
    ExpectSameIds(Tokenizer(MakeSplitTokenizerJson(MakeSplitStep(pattern))), {text});
  }
}

TEST_F(AgainstPython, AddedTokensAfterAGapInTheIds) {
  Json json = Json::parse(test::MakeByteTokenizer().json());
  for (const auto& [content, id] :
       {std::pair("Mary", 900), {"a", 901}, {"the", 300}, {"Mary", 7}}) {
    Json token = json["added_tokens"][0];
    token.update({{"id", id}, {"content", content}, {"special", false}});
    json["added_tokens"].push_back(token);
  }
  ExpectSameIds(Tokenizer(json.dump()), {});
}

TEST_F(AgainstPython, NfcOnEveryCodePoint) {
  Json json = Json::parse(test::MakeByteTokenizer().json());
  json["normalizer"] = {{"type", "NFC"}};
  // Canonical reordering against marks of the highest and the lowest combining class reveals the
  // class of the character between them.
  const std::string decomposed =
      NormalizeNfd(SurroundEveryCodePoint("", ""), UnicodeTables::kCurrent);
  ExpectSameIds(Tokenizer(json.dump()),
                {scratch_.WriteFile("marks", SurroundEveryCodePoint("\u0345", "\u0334 ")),
                 scratch_.WriteFile("decomposed", decomposed)});
}

TEST_F(AgainstPython, WordPieceOnEveryCodePoint) {
  // The three tokens distinguish a dropped character from one that is kept or split off.
  const Json json = {{"normalizer",
                      {{"type", "BertNormalizer"},
                       {"clean_text", true},
                       {"handle_chinese_chars", true},
                       {"strip_accents", nullptr},
                       {"lowercase", true}}},
                     {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
                     {"model",
                      {{"type", "WordPiece"},
                       {"unk_token", "?"},
                       {"continuing_subword_prefix", "##"},
                       {"max_input_chars_per_word", 100},
                       {"vocab", {{"?", 0}, {"a", 1}, {"aa", 2}}}}}};
  ExpectSameIds(Tokenizer(json.dump()),
                {scratch_.WriteFile("all", SurroundEveryCodePoint("a", "a "))});
}

TEST_F(AgainstPython, ByteOnlyVocabulary) {
  ExpectSameIds(LoadTokenizer(BATON_SOURCE_DIR "/tests/golden/rmt/tokenizer.json"));
}

TEST_F(AgainstPython, TrainedTokenizer) { ExpectSameIds(TrainTokenizer({})); }

TEST_F(AgainstPython, SpecialTokensMatchOnlyOnRequest) {
  Json json = Json::parse(test::MakeByteTokenizer().json());
  for (const char* content : {"<|end", "gen|>", "Mary"}) {
    Json token = json["added_tokens"].back();
    token.update({{"id", token["id"].get<int>() + 1}, {"content", content}, {"special", false}});
    json["added_tokens"].push_back(token);
  }
  const Tokenizer tokenizer(json.dump());
  ExpectSameIds(tokenizer.WithSpecialTokenParsing(), {});
  EXPECT_EQ(tokenizer.WithSpecialTokenParsing().Encode("<|gen|>Mary"), (std::vector{257, 260}));
  EXPECT_EQ(tokenizer.Encode("<|gen|>Mary"),
            (std::vector<int32_t>{'<', '|', 'g', 'e', 'n', '|', '>', 260}));
  EXPECT_TRUE(tokenizer.IsSpecial(256) && tokenizer.IsSpecial(257));
  EXPECT_FALSE(tokenizer.IsSpecial('a') || tokenizer.IsSpecial(260) || tokenizer.IsSpecial(-1));
}

TEST(Tokenizer, NormalizeAppliesTheNormalizer) {
  Json json = Json::parse(test::MakeByteTokenizer().json());
  EXPECT_EQ(Tokenizer(json.dump()).Normalize("cafe\u0301"), "cafe\u0301");
  json["normalizer"] = {{"type", "NFC"}};
  EXPECT_EQ(Tokenizer(json.dump()).Normalize("cafe\u0301 \xe9"), "caf\u00e9 \ufffd");
}

TEST(Tokenizer, EncodeAndDecodeRoundTrip) {
  const Tokenizer tokenizer = TrainTokenizer({.vocab_size = 600});
  EXPECT_EQ(tokenizer.vocab_size(), 600);
  for (int seed = 0; seed < 200; ++seed) {
    const std::string text = MakeEdgeCaseText(seed, seed);
    EXPECT_EQ(tokenizer.Decode(tokenizer.Encode(text)), ReplaceInvalidUtf8(text));
  }
  EXPECT_EQ(tokenizer.Decode(std::vector{-1, 600}), "");
  EXPECT_EQ(ReplaceInvalidUtf8("caf\xe9 \u00e9"), "caf\ufffd \u00e9");
}

TEST(Tokenizer, RejectsUnsupportedFeaturesByName) {
  const Json plain = Json::parse(test::MakeByteTokenizer().json());
  const auto parse_with_override = [&](const char* pointer, const Json& value) {
    Json json = plain;
    json[Json::json_pointer(pointer)] = value;
    return Tokenizer(json.dump(), "mine.json");
  };
  EXPECT_USER_ERROR(parse_with_override("/model/type", "Unigram"), "mine.json: the model Unigram");
  EXPECT_USER_ERROR(parse_with_override("/model/type", "WordPiece"),
                    "WordPiece without BertNormalizer");
  EXPECT_USER_ERROR(parse_with_override("/model/byte_fallback", true), "byte_fallback");
  EXPECT_USER_ERROR(parse_with_override("/model/dropout", 0.1), "dropout");
  EXPECT_USER_ERROR(parse_with_override("/model/merges/0", "a b"), "'a b'");
  EXPECT_USER_ERROR(parse_with_override("/model/vocab/a", 1 << 30), "token id");
  EXPECT_USER_ERROR(parse_with_override("/normalizer/type", "NFKC"), "NFKC");
  EXPECT_USER_ERROR(parse_with_override("/pre_tokenizer/type", "Whitespace"), "Whitespace");
  Json digits_first = Json::parse(MakeSplitTokenizerJson({{"type", "Digits"}}))["pre_tokenizer"];
  digits_first["pretokenizers"][1]["add_prefix_space"] = true;
  EXPECT_USER_ERROR(parse_with_override("/pre_tokenizer", digits_first), "add_prefix_space");
  EXPECT_USER_ERROR(parse_with_override("/pre_tokenizer", nullptr), "without a ByteLevel");
  EXPECT_USER_ERROR(parse_with_override("/added_tokens/0/rstrip", true), "rstrip");
  EXPECT_USER_ERROR(parse_with_override("/model/vocab", 3), "mine.json is not a tokenizer.json");
  EXPECT_USER_ERROR(Tokenizer("{", "mine.json"), "mine.json is not a tokenizer.json");
}

TEST(Tokenizer, RejectsPatternsThatPcre2InterpretsDifferently) {
  for (const auto& [pattern, construct] : {std::pair("^a", "the anchor ^"),
                                           {R"(a\b)", R"(the escape \b)"},
                                           {R"(\h)", R"(the escape \h)"},
                                           {R"(\xe9)", R"(the escape \x)"},
                                           {R"(\pL)", R"(the escape \p)"},
                                           {"a{1,2}+", "the quantifier {1,2}+"},
                                           {"a{2}?", "the quantifier {2}?"},
                                           {"[[:alpha:]]", "a POSIX class"},
                                           {"a(?i)b|c", "the group (?i"},
                                           {"(?i:ss)", "the case-insensitive group"},
                                           {"(?<=a)b", "look-behind"},
                                           {"[a&&", "an unterminated construct"}}) {
    const std::string json = MakeSplitTokenizerJson(MakeSplitStep(pattern));
    const std::string expected = construct;
    EXPECT_USER_ERROR(Tokenizer(json, "mine.json"), expected);
  }
}

TEST(Tokenizer, LegacyDialectKeepsTheIdsOfOldCheckpoints) {
  Json json = Json::parse(MakeSplitTokenizerJson(MakeSplitStep(R"(^x|\d*)")));
  json["normalizer"] = {{"type", "NFC"}};
  json["added_tokens"] = {{{"id", 5000}, {"content", "<s>"}, {"special", true}}};
  const Tokenizer legacy(json.dump(), "old", TokenizerDialect::kLegacy);
  EXPECT_EQ(legacy.WithSpecialTokenParsing().Encode("<s>he"),
            (std::vector{5000, legacy.FindToken("he").value_or(-1)}));
  EXPECT_EQ(legacy.Normalize("a\u08d3\u0334"), "a\u0334\u08d3");
}

TEST(Tokenizer, RejectsAnIdOutsideTheIntegerRange) {
  Json json = Json::parse(test::MakeByteTokenizer().json());
  json["model"]["vocab"]["a"] = 1e123;
  EXPECT_USER_ERROR(Tokenizer(json.dump()), "the token id 4611686018427387904");
}

TEST(SpecialTokens, AnyEosIdEndsAnAnswer) {
  const SpecialTokens special_tokens{.gen = 257, .eos = 256, .other_eos = {'!'}};
  EXPECT_TRUE(special_tokens.IsEos(256) && special_tokens.IsEos('!'));
  EXPECT_FALSE(special_tokens.IsEos('a') || SpecialTokens().IsEos(-1));
  EXPECT_EQ(
      special_tokens.DecodeAnswer(std::vector<int32_t>{'n', 'o', '!'}, test::MakeByteTokenizer()),
      "no");
  EXPECT_EQ(special_tokens.EncodeAnswer("a", test::MakeByteTokenizer()),
            (std::vector<int32_t>{'a', 256}));
}

TEST(SpecialTokens, ClassIndexIsAcceptedUnlessAmbiguous) {
  const SpecialTokens pretrained{.classes = {"LABEL_0", "LABEL_1"}, .accepts_class_indices = true};
  EXPECT_EQ(pretrained.EncodeAnswer("1", test::MakeByteTokenizer()), std::vector{1});
  EXPECT_EQ(pretrained.ResolveTarget("0"), "LABEL_0");
  EXPECT_EQ(pretrained.FindClass("LABEL_1"), 1);
  EXPECT_FALSE(pretrained.FindClass("2") || pretrained.FindClass("-1"));
  const SpecialTokens stars{.classes = {"1", "2"}, .accepts_class_indices = true};
  EXPECT_EQ(stars.FindClass("1"), 0);
  EXPECT_FALSE(stars.FindClass("0"));
  EXPECT_FALSE((SpecialTokens{.classes = {"no", "yes"}}.FindClass("0")));
}

TEST(SpecialTokens, FallBackToThePublishedGenAndEos) {
  const Tokenizer byte_tokenizer = test::MakeByteTokenizer();
  EXPECT_EQ(byte_tokenizer.GetTokenBytes(FindSpecialTokens(byte_tokenizer).gen.value_or(-1)),
            kGenToken);
  EXPECT_EQ(byte_tokenizer.GetTokenBytes(FindSpecialTokens(byte_tokenizer).eos), kEosToken);
  EXPECT_EQ(FindSpecialTokens(byte_tokenizer, 10).eos, 10);
  EXPECT_USER_ERROR(FindSpecialTokens(byte_tokenizer, 50256), "50256");
  REQUIRE_SHARED(kGpt2);
  const Tokenizer gpt2 = LoadTokenizer(GetSharedPath(kGpt2));
  EXPECT_EQ(gpt2.GetTokenBytes(FindSpecialTokens(gpt2).gen.value_or(-1)), "GEN");
  EXPECT_EQ(FindSpecialTokens(gpt2).eos, 50256);
}

TEST(SpecialTokens, PlainAnswerEndsAtTheNewline) {
  const Tokenizer tokenizer = test::MakeByteTokenizer();
  const SpecialTokens plain;
  EXPECT_EQ(plain.EncodeQuestion("Why?", tokenizer), tokenizer.Encode("Why?"));
  EXPECT_EQ(plain.DecodeAnswer(tokenizer.Encode("\n just so \r\nWhy?"), tokenizer), "just so");
}

TEST(BpeTrainer, MergesTheMostFrequentPairFirst) {
  BpeTrainer trainer;
  trainer.AddText("abab\nabab\nabc\ncd");
  const Json json = Json::parse(trainer.Train(1000).json());
  EXPECT_EQ(json["model"]["merges"], Json({"a b", "ab ab", "c d", "ab c"}));
  EXPECT_USER_ERROR(trainer.Train(100), "data.vocabulary");
}

TEST(BpeTrainer, EncodesEachStoryWordAsOneToken) {
  REQUIRE_SHARED("data/books");
  const DataOptions options{.tasks = ParseTasks("qa5,qa10"),
                            .stories = GetSharedPath("data/babi"),
                            .noise = GetSharedPath("data/books")};
  const Tokenizer tokenizer = TrainTokenizer(options);
  EXPECT_EQ(tokenizer.vocab_size(), 4096);
  EXPECT_EQ(tokenizer.json(), TrainTokenizer(options).json());
  for (const int task : {5, 10}) {
    for (const Story& story : ReadStories(FindStoriesFile(options.stories, task, Split::kTest))) {
      for (const std::string& text : story.statements) {
        const size_t expected_token_count = std::ranges::count(text, ' ') + 2;
        ASSERT_EQ(tokenizer.Encode(' ' + text).size(), expected_token_count) << text;
      }
      for (const auto& query : story.queries) ASSERT_EQ(tokenizer.Encode(query.answer).size(), 1);
    }
  }
}

}  // namespace
}  // namespace baton
