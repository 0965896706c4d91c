#include "base/staged_files.h"

#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/strings.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Commit() creates this file in the staging directory before it moves the first file.
constexpr const char* kCommitMarker = ".committing";

}  // namespace

StagedFiles::StagedFiles(fs::path directory, std::vector<std::string> names)
    : directory_(std::move(directory)),
      names_(std::move(names)),
      staging_directory_(directory_ /
                         (".baton-partial-" +
                          Digest().Update(JoinStrings(names_, "/")).FinalizeHex().substr(0, 8))) {}

StagedFiles::~StagedFiles() {
  std::error_code ignored;
  if (!is_prepared_) return;
  fs::remove_all(staging_directory_, ignored);
  if (has_created_directory_) fs::remove(directory_, ignored);  // Only if it is empty.
}

void StagedFiles::Prepare(bool requires_empty) {
  if (fs::exists(staging_directory_ / kCommitMarker)) {
    for (const std::string& name : names_) {
      if (!fs::exists(staging_directory_ / name)) fs::remove(directory_ / name);
    }
  }
  if (fs::is_directory(staging_directory_)) fs::remove_all(staging_directory_);
  if (!fs::is_directory(directory_) || (requires_empty && !fs::is_empty(directory_)))
    ThrowIfExists(directory_);
  for (const std::string& name : names_) ThrowIfExists(directory_ / name);
  has_created_directory_ = !fs::exists(directory_);
  CreateDirectories(staging_directory_);
  is_prepared_ = true;
}

void StagedFiles::Commit() {
  for (const std::string& name : names_) ThrowIfExists(directory_ / name);
  WriteFileAtomically(staging_directory_ / kCommitMarker, "");
  is_prepared_ = false;
  for (const std::string& name : names_) {
    if (fs::exists(staging_directory_ / name))
      fs::rename(staging_directory_ / name, directory_ / name);
  }
  SyncToDisk(directory_);
  fs::remove_all(staging_directory_);
}

}  // namespace baton
