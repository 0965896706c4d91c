#include "data/corpus/corpus.h"

#include <format>
#include <set>
#include <thread>

#include "base/file_memo.h"
#include "base/files.h"
#include "data/babi/solver.h"
#include "data/corpus/builtin_prose.h"
#include "data/corpus/corpus_listing.h"
#include "data/corpus/sentences.h"
#include "data/corpus/tokenized_text_file.h"
#include "data/tokenizer/tokenizer_json.h"
#include "tests/data/support.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CorpusTest : public ::testing::Test {
 protected:
  std::vector<std::string> ReadSentences(std::string_view text) {
    std::vector<std::string> sentences;
    ReadCorpusFile({scratch_.WriteFile("book", text), 0, std::ssize(text)}, CorpusSource(),
                   [&](int64_t, const BlockReader& read) {
                     SplitSentences(read, kDataVersion, [&](std::string_view sentence) {
                       sentences.emplace_back(sentence);
                     });
                   });
    return sentences;
  }

  CorpusListing ListFiles(Split split) const { return {CorpusSource::ForNoise(options_), split}; }
  std::vector<std::string> GetNotes(Split split) const {
    return Corpus(CorpusSource::ForNoise(options_), tokenizer_, split).notes();
  }

  std::string DecodeCorpus(const Corpus& corpus) {
    std::vector<int32_t> ids(corpus.size());
    corpus.Read(0, ids);
    return tokenizer_.Decode(ids);
  }
  std::string DecodeCorpus(Split split) {
    return DecodeCorpus(Corpus(CorpusSource::ForNoise(options_), tokenizer_, split));
  }

  std::vector<fs::path> ListCachedFiles() {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(options_.cache_directory)) {
      if (entry.path().extension() == ".shard") files.push_back(entry.path());
    }
    return files;
  }

  // Writes `count` books, each large enough for a group of its own in the digest. Returns the
  // expected text.
  std::string WriteLargeBooks(int count) {
    std::string all;
    for (int book = 0; book < count; ++book) {
      std::string text;
      while (text.size() < 2 << 20) text += std::format(" Line {:x<900} of {}.", text.size(), book);
      scratch_.WriteFile(std::format("books/train/{}.txt", book), text);
      all += text;
    }
    return all;
  }

  test::TemporaryDirectory scratch_;
  Tokenizer tokenizer_ = test::MakeByteTokenizer();
  DataOptions options_{.noise = scratch_.path() / "books",
                       .cache_directory = scratch_.path() / "cache"};
};

TEST_F(CorpusTest, SplitsSentences) {
  const std::string text =
      "\n Mr. J. Roe came\nhome.\n\n“Why?” she asked. “Go!”  It cost 3.5 pence. So did I. End\n";
  EXPECT_THAT(ReadSentences(text),
              ElementsAre(" Mr. J. Roe came\nhome.", " “Why?” she asked.", " “Go!”",
                          " It cost 3.5 pence.", " So did I.", " End"));
  EXPECT_EQ(ReadSentences(test::AddBomAndCrlf(text)), ReadSentences(text));
}

TEST_F(CorpusTest, ReportsNonUtf8FilesAlsoWhenCached) {
  const auto get_utf8_notes = [&] {
    std::vector<std::string> all =
        Corpus(CorpusSource::ForNoise(options_), tokenizer_, Split::kTrain).notes();
    std::erase_if(all,
                  [](const std::string& note) { return note.find("UTF-8") == std::string::npos; });
    return all;
  };
  scratch_.WriteFile("books/train/a.txt", "Caf\u00e9 \ufffd.");
  EXPECT_THAT(get_utf8_notes(), ElementsAre());
  scratch_.WriteFile("books/train/b.txt", "Caf\xe9. Fine.");
  EXPECT_THAT(get_utf8_notes(), ElementsAre(HasSubstr("b.txt is not UTF-8")));
  scratch_.WriteFile("books/train/c.txt", "Na\xefve.");
  EXPECT_THAT(get_utf8_notes(), ElementsAre(HasSubstr("b.txt and 1 more are not UTF-8")));
  EXPECT_THAT(get_utf8_notes(), ElementsAre(HasSubstr("b.txt and 1 more are not UTF-8")));
  scratch_.WriteFile("books/train/d.txt", std::string_view("\xFF\xFEH\0i\0", 6));
  EXPECT_USER_ERROR(get_utf8_notes(), "d.txt is UTF-16");
  scratch_.WriteFile("books/train/d.txt", std::string_view("H\0i\0", 4));
  EXPECT_USER_ERROR(get_utf8_notes(), "d.txt has NUL bytes");
  scratch_.WriteFile("books/train/d.txt", "\x1F\x8B\x08");
  EXPECT_USER_ERROR(get_utf8_notes(), "d.txt is compressed with gzip");
  scratch_.WriteFile("books/train/d.txt",
                     "\xcc\xe0\xec\xe0 \xec\xfb\xeb\xe0 \xf0\xe0\xec\xf3 \xe2\xf7\xe5\xf0\xe0.");
  EXPECT_USER_ERROR(get_utf8_notes(), "d.txt: 81% of its bytes are not UTF-8");
  scratch_.WriteFile("books/train/d.txt", std::string_view("One\0 stray.", 11));
  EXPECT_THAT(DecodeCorpus(Split::kTrain), HasSubstr("stray."));
}

TEST_F(CorpusTest, SplitsLowerCaseNonLatinAndUnpunctuatedText) {
  EXPECT_THAT(ReadSentences("it rained. we left at 3.5 knots! did we?"),
              ElementsAre(" it rained.", " we left at 3.5 knots!", " did we?"));
  EXPECT_THAT(ReadSentences("下雨了。他说：“走吧！”我们走了？\n是的。"),
              ElementsAre(" 下雨了。", " 他说：“走吧！”", " 我们走了？", " 是的。"));
  std::string unpunctuated;
  for (int word = 0; word < 3000; ++word) unpunctuated += " and so";
  std::string joined;
  for (const std::string& sentence : ReadSentences(unpunctuated)) {
    EXPECT_LE(sentence.size(), 1000);
    joined += sentence;
  }
  EXPECT_EQ(joined, unpunctuated);
  EXPECT_GT(ReadSentences(unpunctuated).size(), unpunctuated.size() / 120);
}

TEST_F(CorpusTest, FileNamesSelectTheSplit) {
  scratch_.WriteFile("books/corpus_train.txt", "Training text, and more of it.");
  scratch_.WriteFile("books/corpus_valid.txt", "Validation.");
  scratch_.WriteFile("books/notes.txt", "Stray.");
  EXPECT_EQ(DecodeCorpus(Split::kTest), " Validation.");
  scratch_.WriteFile("books/corpus_test.txt", "Test.");
  EXPECT_EQ(DecodeCorpus(Split::kTrain), " Training text, and more of it.");
  EXPECT_EQ(DecodeCorpus(Split::kTest), " Test.");
  EXPECT_THAT(GetNotes(Split::kTrain),
              ElementsAre(HasSubstr("1 file"),
                          "data.noise: the test files are corpus_test.txt; unused are notes.txt, "
                          "corpus_valid.txt"));
}

TEST_F(CorpusTest, DistinguishesSplitNamesFromBookTitles) {
  using Names = std::vector<std::string>;
  int directory_count = 0;
  // Returns "<training files>|<test files>". The first of `names` is the largest file.
  const auto describe_splits = [&](const Names& names) {
    const fs::path directory = scratch_.path() / std::to_string(++directory_count);
    for (const std::string& name : names)
      scratch_.WriteFile((directory / name).string(),
                         &name == names.data() ? "Longer text." : "Text.");
    const SplitFiles files(directory, ExpandDataPath(directory, kDataExtensions).files);
    return FormatPaths(files.train, directory) + "|" + FormatPaths(files.test, directory);
  };
  EXPECT_EQ(describe_splits({"full.txt", "train.txt", "test.txt"}), "train.txt|test.txt");
  EXPECT_EQ(describe_splits({"trainData.jsonl", "testdata.jsonl", "eval_results.json"}),
            "trainData.jsonl|testdata.jsonl");
  EXPECT_EQ(describe_splits({"train.jsonl", "test_not_in_train.jsonl"}),
            "train.jsonl|test_not_in_train.jsonl");
  EXPECT_EQ(describe_splits({"myTrain.txt", "myTest.txt"}), "myTrain.txt|myTest.txt");
  EXPECT_EQ(describe_splits({"a.txt", "test.txt"}), "a.txt|test.txt");
  EXPECT_EQ(describe_splits({"train/a.txt", "test/b.txt", "qa1_x_train.txt"}),
            "train/a.txt|test/b.txt");
  EXPECT_EQ(describe_splits({"night_train.txt", "a.txt", "testament.txt"}), "|");
  EXPECT_EQ(describe_splits({"a.txt", "b.txt", "c.txt", "train_to_delhi.txt"}), "|");
}

TEST_F(CorpusTest, ExcludesTrainingDocumentsFromTheTestSplit) {
  scratch_.WriteFile("books/train/a.txt", "Both\r\nsplits.");
  fs::create_directory_symlink("train", scratch_.path() / "books/test");
  EXPECT_USER_ERROR(DecodeCorpus(Split::kTest),
                    "every test document (test/a.txt) is also training data");
  fs::remove(scratch_.path() / "books/test");
  scratch_.WriteFile("books/test/rows.jsonl", R"({"text": "Both\nsplits."} {"text": "New."})");
  EXPECT_EQ(DecodeCorpus(Split::kTest), " New.");
  EXPECT_THAT(GetNotes(Split::kTest).back(), HasSubstr("1 of 2 test documents"));
}

TEST_F(CorpusTest, RebuildsACorruptShard) {
  std::string text;
  while (text.size() < 100'000) text += std::format(" Line {}.", text.size());
  scratch_.WriteFile("books/train/a.txt", text);
  DecodeCorpus(Split::kTrain);
  std::fstream(ListCachedFiles().front(), std::ios::in | std::ios::out).seekp(999)
      << std::string(1 << 15, '\0');
  EXPECT_TRUE(DecodeCorpus(Split::kTrain) == text);
}

TEST_F(CorpusTest, MemoIsInvalidatedDespiteEqualModificationTime) {
  const fs::path file = scratch_.WriteFile("small", "a");
  int read_count = 0;
  const auto get_first_byte = [&] {
    return MemoizeByFile(file, "test", options_.cache_directory, [&] {
      ++read_count;
      return ReadTextFile(file, 1 << 16).substr(0, 1);
    });
  };
  const auto wait_until_memoizable = [] {
    std::this_thread::sleep_for(std::chrono::milliseconds(2100));
  };
  wait_until_memoizable();
  EXPECT_TRUE(CanMemoize(file, options_.cache_directory));
  EXPECT_EQ(get_first_byte() + get_first_byte(), "aa");
  EXPECT_EQ(read_count, 1);
  const auto time = fs::last_write_time(file);
  fs::last_write_time(scratch_.WriteFile("small", "b"), time);
  wait_until_memoizable();
  EXPECT_EQ(get_first_byte(), "b");
}

TEST_F(CorpusTest, WholeSecondTimestampsAreTrustedOnlyOnLustre) {
  const fs::path file = scratch_.WriteFile("book", std::string(1 << 16, 'a'));
  struct stat status{};
  ASSERT_EQ(stat(file.c_str(), &status), 0);
  status.st_ctim = status.st_mtim = {.tv_sec = status.st_mtim.tv_sec - 10};
  EXPECT_NE(GetFileSignature(status, kLustreFileSystemType), "");
  EXPECT_EQ(GetFileSignature(status, /*file_system_type=*/0), "");
  status.st_ctim = status.st_mtim = {.tv_sec = status.st_mtim.tv_sec + 1000};
  EXPECT_EQ(GetFileSignature(status, kLustreFileSystemType), "");
}

TEST_F(CorpusTest, SplitsASingleFileAtACharacterBoundary) {
  scratch_.WriteFile("books/a.txt", "The first part of it is \u65e5.");
  EXPECT_EQ(DecodeCorpus(Split::kTrain), " The first part of it is \u65e5");
  EXPECT_EQ(DecodeCorpus(Split::kTest), " .");
}

TEST_F(CorpusTest, HoldsOutFilesWithEqualNamesByRelativePath) {
  for (int book = 0; book < 200; ++book)
    scratch_.WriteFile(std::format("books/{}/t.txt", book), std::to_string(book));
  const auto list_test_directories = [&](const fs::path& directory) {
    std::vector<fs::path> names;
    options_.noise = directory;
    for (const CorpusFile& book : ListFiles(Split::kTest).files()) {
      names.push_back(book.path.parent_path().filename());
    }
    return names;
  };
  const std::vector<fs::path> names = list_test_directories(options_.noise);
  EXPECT_NEAR(names.size(), 20, 12);
  fs::rename(options_.noise, scratch_.path() / "moved");
  EXPECT_EQ(list_test_directories(scratch_.path() / "moved/"), names);
}

TEST_F(CorpusTest, SplitsTextWithoutSentenceEndsAtCharacterBoundaries) {
  std::string text;
  while (text.size() < 90000) text += "\u65e5";
  std::string joined;
  for (const std::string& sentence : ReadSentences(text)) {
    EXPECT_LT(sentence.size(), 5000);
    EXPECT_EQ(sentence.size() % 3, 1);
    joined += sentence.substr(1);
  }
  EXPECT_EQ(joined, text);
}

TEST_F(CorpusTest, ReadsOnlyTheRequestedSplit) {
  scratch_.WriteFile("books/train/b.TXT", "Caf\xe9.");
  scratch_.WriteFile("books/train/a/one.txt", "One.");
  scratch_.WriteFile("books/train/._b.txt", "Hidden.");
  scratch_.WriteFile("books/train/list.csv", "Other.");
  EXPECT_EQ(DecodeCorpus(Split::kTrain), " One. Caf\ufffd.");
  EXPECT_USER_ERROR(DecodeCorpus(Split::kTest), "has no test/");
  scratch_.WriteFile("books/Test/c.txt", " \n");
  EXPECT_USER_ERROR(DecodeCorpus(Split::kTest), "has no text");
  scratch_.WriteFile("books/Test/c.txt", "Three.");
  EXPECT_EQ(DecodeCorpus(Split::kTest), " Three.");
}

TEST_F(CorpusTest, HoldsOutFilesWithoutSplitNames) {
  EXPECT_USER_ERROR(DecodeCorpus(Split::kTrain), "cannot read");
  scratch_.WriteFile("books/0.txt", "The first part of it. More of it. And then. End.");
  EXPECT_EQ(DecodeCorpus(Split::kTrain) + DecodeCorpus(Split::kTest),
            " The first part of it. More of it. And then. End.");
  EXPECT_EQ(DecodeCorpus(Split::kTest), " End.");
  for (size_t count = 2; count <= 60; ++count) {
    scratch_.WriteFile(std::format("books/{}.txt", count), std::to_string(count));
    const CorpusListing train = ListFiles(Split::kTrain);
    const CorpusListing test_listing = ListFiles(Split::kTest);
    std::set<fs::path> all;
    for (const CorpusFile& book : train.files()) all.insert(book.path);
    for (const CorpusFile& book : test_listing.files()) EXPECT_TRUE(all.insert(book.path).second);
    EXPECT_EQ(all.size(), count);
    EXPECT_TRUE(!test_listing.files().empty() && test_listing.files().size() <= 1 + count / 4);
    EXPECT_THAT(train.FormatNotes(0),
                ElementsAre(HasSubstr("tokens"), HasSubstr("kept for testing")));
  }
}

TEST_F(CorpusTest, RebuildsTheCacheOnlyWhenStale) {
  const fs::path book = scratch_.WriteFile("books/train/a.txt", "One. Two.");
  DecodeCorpus(Split::kTrain);
  const fs::path file = ListCachedFiles().front();
  const fs::path hard_link = scratch_.path() / "link";
  fs::create_hard_link(file, hard_link);
  DecodeCorpus(Split::kTrain);
  EXPECT_TRUE(fs::equivalent(file, hard_link));

  fs::resize_file(file, fs::file_size(file) - 8);
  EXPECT_EQ(DecodeCorpus(Split::kTrain), " One. Two.");
  const auto book_time = fs::last_write_time(book);
  fs::last_write_time(scratch_.WriteFile("books/train/a.txt", "Six. Ten."), book_time);
  EXPECT_EQ(DecodeCorpus(Split::kTrain), " Six. Ten.");

  // A different tokenizer, whose ids need four bytes.
  BpeModel model;
  for (const char c : std::string_view(" Six.Ten")) model.tokens.push_back({{c}, 70000 + c});
  tokenizer_ = Tokenizer(FormatTokenizerJson(model, {}));
  EXPECT_EQ(DecodeCorpus(Split::kTrain), " Six. Ten.");

  options_.cache_directory = book;
  EXPECT_USER_ERROR(DecodeCorpus(Split::kTrain), "Not a directory; set data.cache");
}

TEST_F(CorpusTest, WindowsCrossShardsAndWrapAround) {
  const std::string text = WriteLargeBooks(2);
  const Corpus corpus(CorpusSource::ForNoise(options_), tokenizer_, Split::kTrain);
  ASSERT_TRUE(DecodeCorpus(corpus) == text);
  std::vector<int64_t> starts;
  const std::string repeated_text = text + text + text;
  for (size_t position = 0; position != std::string::npos;
       position = repeated_text.find(" Line", position + 1))
    starts.push_back(position);
  Rng rng(1);
  for (int iteration = 0; iteration < 300; ++iteration) {
    const int64_t first = rng.NextIndex(corpus.sentence_count());
    const int64_t index = rng.NextIndex(iteration % 2 == 0 ? 40 : corpus.sentence_count());
    const CorpusWindow window(corpus, first);
    EXPECT_EQ(window.begin(), starts[first]);
    const int64_t offset = starts[first + index] - starts[first];
    EXPECT_EQ(window.GetSentenceOffset(index), offset);
    EXPECT_EQ(window.CountSentencesBefore(offset), index);
    EXPECT_EQ(window.CountSentencesBefore(offset + 1), index + 1);
  }
}

TEST_F(CorpusTest, SampleReadsAnyRangeAcrossChunks) {
  scratch_.WriteFile("books/train/a.txt", "Abcdefg.");
  const auto corpus =
      std::make_shared<Corpus>(CorpusSource::ForNoise(options_), tokenizer_, Split::kTrain);
  const std::string corpus_text = DecodeCorpus(*corpus);
  Rng rng(1);
  Sample sample(corpus);
  std::vector<int32_t> expected;
  for (int iteration = 0; iteration < 300; ++iteration) {
    const int64_t source_begin = rng.NextIndex(30);
    const int64_t count = rng.NextIndex(25);
    if (rng.NextIndex(2) == 0) {
      sample.AppendSourceRange(source_begin, count);
      for (int64_t position = source_begin; position < source_begin + count; ++position)
        expected.push_back(corpus_text[position % corpus_text.size()]);
    } else {
      sample.Append(std::vector<int32_t>(count % 3, iteration));
      expected.insert(expected.end(), count % 3, iteration);
    }
    ASSERT_EQ(sample.size(), expected.size());
    const int64_t begin = rng.NextInt(0, sample.size());
    std::vector<int32_t> part(rng.NextInt(0, sample.size() - begin));
    sample.Read(begin, part);
    ASSERT_TRUE(std::equal(part.begin(), part.end(), expected.begin() + begin));
  }
  expected.erase(expected.begin(), expected.begin() + 40);
  expected.insert(expected.begin(), 7);
  EXPECT_EQ(sample.ReplacePrefix(40, std::vector{7}).ReadAllTokens(), expected);
  std::vector<int32_t> two(2);
  EXPECT_THROW(sample.Read(sample.size() - 1, two), std::logic_error);
}

TEST_F(CorpusTest, TokenizesATextFileIntoOneSample) {
  // Long enough that a CRLF and a multi-byte character each span a block boundary.
  std::string text = std::string(70000, '\n') + "a" + std::string(70000, '\n') + ".";
  for (int count = 0; count < 50000; ++count) text += "\u65e5";
  std::string with_cr = text;
  std::ranges::replace(with_cr, '\n', '\r');
  for (const std::string& saved : {text, test::AddBomAndCrlf(text), with_cr}) {
    const Sample sample = TokenizeTextFile(scratch_.WriteFile("t", saved), tokenizer_).sample;
    EXPECT_TRUE(tokenizer_.Decode(sample.ReadAllTokens()) == text);
    EXPECT_EQ(sample.label_count(), text.size() - 1);
  }
  EXPECT_USER_ERROR(TokenizeTextFile(scratch_.WriteFile("t", text + "\ncaf\xe9\n"), tokenizer_),
                    "t:140002: the text is not UTF-8");
  EXPECT_EQ(TokenizeTextFile(scratch_.WriteFile("t", ""), tokenizer_).sample.size(), 0);
  EXPECT_USER_ERROR(TokenizeTextFile(scratch_.path() / "none", tokenizer_), "cannot read");
}

// Checkpoints store this text.
TEST(DocumentSet, SerializesSortedHashesInHexadecimal) {
  DocumentSet documents;
  documents.Insert(std::vector<uint64_t>{0xabc, 1, 0xabc});
  EXPECT_EQ(documents.Serialize(), "00000000000000010000000000000abc");
  EXPECT_EQ(DocumentSet::Parse(documents.Serialize()).hashes(), documents.hashes());
}

TEST(BuiltinProse, IsVariedStatesNoFactAndHasDisjointSplits) {
  std::set<std::string> seen[2];
  for (const Split split : {Split::kTrain, Split::kTest}) {
    GenerateProse(split, [&](std::string_view text) {
      std::string sentence(text);
      std::ranges::replace(sentence, '\n', ' ');
      BabiSolver solver;
      solver.AddStatement(sentence);
      for (const char* name :
           {"Mary", "John", "Daniel", "Sandra", "Bill", "Fred", "Jeff", "Julie"}) {
        EXPECT_FALSE(solver.AnswerQuestion(std::format("Is {} in the park?", name))) << sentence;
      }
      for (const char* object : {"apple", "football", "milk"}) {
        EXPECT_EQ(sentence.find(std::format("the {}.", object)), std::string::npos) << sentence;
      }
      EXPECT_FALSE(split == Split::kTest && seen[0].contains(sentence)) << sentence;
      seen[split == Split::kTest ? 1 : 0].insert(sentence);
    });
  }
  EXPECT_GT(seen[0].size(), 11000);
}

}  // namespace
}  // namespace baton
