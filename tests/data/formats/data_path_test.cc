#include "data/corpus/data_path.h"

#include <format>

#include "data/corpus/file_selection.h"
#include "tests/data/support.h"

namespace baton::test {
namespace {

class DataPathTest : public ::testing::Test {
 protected:
  void WriteFiles(std::initializer_list<const char*> names) {
    for (const char* name : names) scratch_.WriteFile(name, "x");
  }
  std::string FormatFiles(const Paths& files) { return FormatPaths(files, scratch_.path()); }
  std::string ExpandPath(std::string_view pattern) {
    return FormatFiles(ExpandDataPath(scratch_.path() / pattern, kDataExtensions).files);
  }
  Paths SelectSplit(std::string_view pattern, Split split) {
    return SelectFiles({.path = scratch_.path() / pattern}, split).files;
  }

  TemporaryDirectory scratch_;
};

TEST_F(DataPathTest, PatternsSelectDataFiles) {
  WriteFiles({"a.txt", "README.txt", ".hidden.txt", "notes.md", "b/c.txt.gz", "b/d/e.txt",
              "b/.git/f.txt", "g[1]/h.txt", "g1/i.txt"});
  EXPECT_EQ(ExpandPath("*.txt"), "a.txt");
  EXPECT_EQ(ExpandPath("[ab]*"), "a.txt, b/c.txt.gz, b/d/e.txt");
  EXPECT_EQ(ExpandPath("b/**"), "b/c.txt.gz, b/d/e.txt");
  EXPECT_EQ(ExpandPath("**/[ae].txt"), "a.txt, b/d/e.txt");
  EXPECT_EQ(ExpandPath("?/d/"), "b/d/e.txt");
  EXPECT_EQ(ExpandPath("*.md"), "notes.md");
  EXPECT_EQ(ExpandPath("g[1]"), "g[1]/h.txt");
  EXPECT_EQ(ExpandPath("g[1]/*"), "g[1]/h.txt");
  EXPECT_EQ(ExpandDataPath(scratch_.path() / "b/*/e.txt", kDataExtensions).root,
            scratch_.path() / "b");
  EXPECT_USER_ERROR(ExpandPath("none/*.txt"), "none/*.txt matches no data file");
  EXPECT_USER_ERROR(ExpandPath("none.txt"), "cannot read");
}

TEST_F(DataPathTest, CompressedCopiesCountOnce) {
  WriteFiles({"a.jsonl", "a.jsonl.gz", "b.JSONL.XZ", "b.JSONL.zst", "c.tar.gz", "LICENSE.txt.gz"});
  EXPECT_EQ(ExpandPath(""), "a.jsonl, b.JSONL.XZ");
  EXPECT_EQ(ExpandPath("*"), "a.jsonl, b.JSONL.XZ");
  EXPECT_EQ(ExpandPath("*.gz"), "a.jsonl.gz");
}

TEST_F(DataPathTest, CompressionKeepsAFileInItsSplit) {
  WriteFiles({"named/train.jsonl.zst", "named/c4-validation.0.jsonl.gz", "titles/testament.txt.gz",
              "titles/b.txt", "titles/train_ride/c.txt", "titles/d.txt"});
  EXPECT_EQ(FormatFiles(SelectSplit("named", Split::kTrain)), "named/train.jsonl.zst");
  EXPECT_EQ(FormatFiles(SelectSplit("named/*", Split::kTest)), "named/c4-validation.0.jsonl.gz");
  const std::filesystem::path titles = scratch_.path() / "titles";
  EXPECT_FALSE(SplitFiles(titles, ExpandDataPath(titles, kDataExtensions).files).is_named());
  for (int index = 0; index < 40; ++index) {
    scratch_.WriteFile(std::format("plain/{}.txt", index), "x");
    scratch_.WriteFile(std::format("mixed/{}.txt{}", index, index % 4 == 0 ? "" : ".gz"), "x");
  }
  const auto list_test_numbers = [&](std::string_view pattern) {
    std::vector<int> numbers;
    for (const auto& file : SelectSplit(pattern, Split::kTest))
      numbers.push_back(std::stoi(file.filename()));
    return numbers;
  };
  EXPECT_EQ(list_test_numbers("mixed/*"), list_test_numbers("plain"));
}

TEST_F(DataPathTest, NotesListHiddenAndUnsupportedFiles) {
  WriteFiles({"a.jsonl", "big.jsonl.gz", "more.jsonl.lz4", "image.png"});
  scratch_.WriteFile("big.jsonl", "");
  const auto lists_unused_files =
      testing::Contains(testing::EndsWith("unused are big.jsonl.gz, more.jsonl.lz4"));
  for (const char* pattern : {"", "*", "**/*.jsonl*"}) {
    EXPECT_EQ(ExpandPath(pattern), "a.jsonl");
    EXPECT_THAT(SelectAllFiles(scratch_.path() / pattern).notes, lists_unused_files);
    EXPECT_THAT(SelectFiles({.path = scratch_.path() / pattern}, Split::kTrain).notes,
                lists_unused_files);
  }
  EXPECT_USER_ERROR(ExpandPath("big*"), "unused are big.jsonl.gz");
}

}  // namespace
}  // namespace baton::test
