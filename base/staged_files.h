// A set of new files in one directory, written by a command that can be killed and run again.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

// The files are written in a hidden subdirectory and then moved to `directory` in the order of
// `names`. The subdirectory is removed last, so a later process can detect an interrupted commit.
class StagedFiles {
 public:
  StagedFiles(std::filesystem::path directory, std::vector<std::string> names);
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  // After Prepare() and before Commit(), removes the staged files.
  ~StagedFiles();

  // Removes the files of a killed process and creates the staging directory. Throws a UserError if
  // one of `names` still exists, or with `requires_empty` if `directory` has any entry.
  void Prepare(bool requires_empty);
  // Returns the path to write `name` to. Any process may use it after one has called Prepare().
  std::filesystem::path GetStagedPath(const std::string& name) const {
    return staging_directory_ / name;
  }
  // Moves the staged files to `directory`, skipping those of `names` that were not written.
  void Commit();

 private:
  std::filesystem::path directory_;
  std::vector<std::string> names_;
  std::filesystem::path staging_directory_;
  bool is_prepared_ = false;
  bool has_created_directory_ = false;
};

}  // namespace baton
