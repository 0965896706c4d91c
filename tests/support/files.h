// Files for tests: golden values, reference data outside the repository, and temporary directories.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "base/error.h"

namespace baton::test {

// Returns a path within tests/golden.
inline std::filesystem::path GetGoldenPath(std::string_view relative_path) {
  return std::filesystem::path(BATON_SOURCE_DIR) / "tests/golden" / relative_path;
}

// Returns a path within $BATON_SHARED, or else within the directory shared/ next to the repository.
inline std::filesystem::path GetSharedPath(std::string_view relative_path) {
  const char* root = std::getenv("BATON_SHARED");
  return std::filesystem::path(root != nullptr ? root : BATON_SOURCE_DIR "/../shared") /
         relative_path;
}

inline bool IsRunningInCi() {
  const char* ci = std::getenv("CI");
  return ci != nullptr && std::string_view(ci) == "true";
}

// Skips the test if GetSharedPath(relative_path) does not exist; under CI=true, fails it.
#define REQUIRE_SHARED(relative_path)                                          \
  if (!std::filesystem::exists(::baton::test::GetSharedPath(relative_path))) { \
    if (::baton::test::IsRunningInCi())                                        \
      FAIL() << "missing " << ::baton::test::GetSharedPath(relative_path);     \
    GTEST_SKIP() << "missing " << ::baton::test::GetSharedPath(relative_path); \
  }

// Expects a UserError whose message contains `text`.
#define EXPECT_USER_ERROR(statement, text) \
  EXPECT_THAT([&] { statement; },          \
              ::testing::ThrowsMessage<::baton::UserError>(::testing::HasSubstr(text)))

// A new directory, which the destructor removes with its contents.
class TemporaryDirectory {
 public:
  TemporaryDirectory() {
    std::string name = std::filesystem::temp_directory_path() / "baton-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored_error;
    std::filesystem::remove_all(path_, ignored_error);
  }

  const std::filesystem::path& path() const { return path_; }

  // Creates the file `name` and its parent directories, and returns its path.
  std::filesystem::path WriteFile(std::string_view name, std::string_view content) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << content;
    return file;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace baton::test
