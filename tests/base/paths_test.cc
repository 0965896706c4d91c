#include "base/paths.h"

#include <filesystem>

#include "tests/support/files.h"

namespace baton {
namespace {

TEST(Paths, RandomFileIdHasEightLowerCaseHexDigits) {
  EXPECT_TRUE(IsRandomFileId("0123abcf"));
  for (const char* text : {"", "0123abc", "0123abcde", "0123ABCF", "0123abcg"})
    EXPECT_FALSE(IsRandomFileId(text)) << text;
}

TEST(Paths, RemovesOnlyTheTemporaryFilesOfTheGivenPath) {
  const test::TemporaryDirectory directory;
  const std::filesystem::path stale = directory.WriteFile("best.h5.0123abcf.tmp", "");
  const auto others = {"best.h5", "best.h5.tmp", "best.h5.notes.tmp", "last.h5.0123abcf.tmp",
                       "a.tmp"};
  for (const char* name : others) directory.WriteFile(name, "");
  RemoveStaleTemporaryFiles(directory.path() / "best.h5");
  EXPECT_FALSE(exists(stale));
  for (const char* name : others) EXPECT_TRUE(exists(directory.path() / name)) << name;
}

}  // namespace
}  // namespace baton
