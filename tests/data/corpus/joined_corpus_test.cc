// Stored runs resume only if the noise and joined text keep their samples and fingerprints.
#include <format>

#include "base/digest.h"
#include "data/corpus/corpus.h"
#include "data/mix.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

// Returns text that uses each rule of the sentence splitter.
std::string GenerateMixedText(uint64_t seed, size_t size_bytes) {
  constexpr std::array<std::string_view, 16> kPieces = {
      " the", " Old", " man",   " walked", " far", ".",  " Mr. Roe", "?”",
      "\n",   "\n\n", "下雨了", "。",      "”",    " é", "!  ",      " and"};
  std::string text;
  for (Rng rng(seed); text.size() < size_bytes;) text += kPieces[rng.NextIndex(kPieces.size())];
  return text;
}

std::string GenerateRecords(uint64_t first_seed, int count) {
  std::string lines;
  for (int index = 0; index < count; ++index) {
    lines += R"({"text": ")";
    for (const char c : GenerateMixedText(first_seed + index, 50 + index % 7 * 500))
      lines += c == '\n' ? "\\n" : std::string(1, c);
    lines += "\"}\n";
  }
  return lines;
}

class JoinedCorpusTest : public testing::Test {
 protected:
  JoinedCorpusTest() {
    scratch_.WriteFile("book.txt", AddBomAndCrlf(GenerateMixedText(1, 90'000) + "caf\xe9. End"));
    scratch_.WriteFile("rows.jsonl", GenerateRecords(100, 40) + "{}\n" + GenerateRecords(100, 2));
    scratch_.WriteFile("row.jsonl", GenerateRecords(6, 7).substr(GenerateRecords(6, 6).size()));
    // The digest has two groups of files.
    scratch_.WriteFile("books/train/a.txt", GenerateMixedText(2, 2'100'000));
    scratch_.WriteFile("books/train/b.txt", GenerateMixedText(3, 9000));
    scratch_.WriteFile("books/test/a.txt", AddBomAndCrlf(GenerateMixedText(3, 9000)));
    scratch_.WriteFile("books/test/b.txt", GenerateMixedText(4, 9000));
    scratch_.WriteFile("books/test/c.txt", GenerateMixedText(5, 9000));
  }

  DataOptions MakeOptions(std::string_view task, std::string_view name, int64_t version) const {
    return {.tasks = ParseTasks(task),
            .noise = scratch_.path() / name,
            .cache_directory = scratch_.path() / "cache",
            .joins_documents = true,
            .version = version};
  }

  TemporaryDirectory scratch_;
  Tokenizer tokenizer_ = MakeByteTokenizer();
  SpecialTokens special_tokens_ = FindSpecialTokens(tokenizer_);
};

// The expected values are those of Baton 0.6.0: for each of the tasks `memorize` and `text`, a
// digest of the fingerprints and some samples of both splits, the DocumentSet and the tokenizer.
TEST_F(JoinedCorpusTest, MatchesTheReleasedVersion) {
  const std::tuple<const char*, int64_t, const char*> cases[] = {
      {"book.txt", 2, "1435691eb7bf96e5"},   {"book.txt", 1, "2dff3f095c39c166"},
      {"rows.jsonl", 2, "bec209f9c595ca16"}, {"rows.jsonl", 1, "90b96507874e1f3f"},
      {"row.jsonl", 2, "e832172970a848a9"},  {"books", 2, "61bd6d4ab9acb5a1"},
      {"books", 1, "d3a78c2dc2439f4e"}};
  for (const auto& [name, version, expected] : cases) {
    Digest digest;
    for (const char* task : {"memorize", "text"}) {
      const DataOptions options = MakeOptions(task, name, version);
      const TrainingData training(options, tokenizer_, special_tokens_);
      const TestData test(options, tokenizer_, special_tokens_);
      digest.Update(training.fingerprint()).Update(test.fingerprint());
      digest.Update(training.documents().Serialize());
      if (std::string_view(name) != "books") digest.Update(TrainTokenizer(options).json());
      for (int64_t index = 0; index < 40; ++index) {
        digest.Update(
            std::format("{} {}", training.MakeTrainingSample({500, 4}, 1, 0, index).ReadAllTokens(),
                        test.MakeQuestion(task, 300, index).prompt.ReadAllTokens()));
      }
    }
    EXPECT_EQ(digest.FinalizeHex().substr(0, 16), expected) << name << ", version " << version;
  }
}

TEST_F(JoinedCorpusTest, DoesNotDependOnPartsOrThreads) {
  const auto read_corpus = [&](CorpusSource source, Split split,
                               const PreparationOptions& options) {
    source.cache = DataCache(scratch_.path() / std::to_string(options.part_bytes), options);
    source.separator = {special_tokens_.eos};
    const Corpus corpus(source, tokenizer_, split);
    std::vector<int32_t> tokens(corpus.size());
    corpus.Read(0, tokens);
    std::vector<int64_t> starts;
    const CorpusWindow window(corpus, 0);
    while (std::ssize(starts) < corpus.sentence_count())
      starts.push_back(window.GetSentenceOffset(std::ssize(starts)));
    return std::tuple(tokens, starts, corpus.digest(), corpus.notes());
  };
  for (const char* name : {"book.txt", "rows.jsonl"}) {
    const DataOptions options = MakeOptions("text", name, kDataVersion);
    for (const CorpusSource& source :
         {CorpusSource::ForNoise(options), CorpusSource::ForText(options)}) {
      for (const Split split : {Split::kTrain, Split::kTest}) {
        EXPECT_TRUE(read_corpus(source, split, {}) ==
                    read_corpus(source, split,
                                {.rank = 1, .world_size = 2, .thread_count = 3, .part_bytes = 500}))
            << name << ", " << source.config_key() << ", " << GetSplitName(split);
      }
    }
  }
}

}  // namespace
}  // namespace baton::test
