// File selection for DataOptions::version 1. It must not change, or old runs cannot resume.
#include <algorithm>
#include <format>

#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/file_selection.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Returns all .txt files under `root` or, if there are none, all Parquet files.
Paths ListFiles(const fs::path& root) {
  if (!fs::is_directory(root)) return {root};
  Paths text_files, parquet_files;
  fs::recursive_directory_iterator entry(root, fs::directory_options::follow_directory_symlink);
  for (; entry != fs::end(entry); ++entry) {
    const std::string extension = GetLowerCaseExtension(entry->path());
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if ((extension == ".txt" || extension == ".parquet") && !entry->is_directory() &&
               entry->file_size() > 0) {
      (extension == ".txt" ? text_files : parquet_files).push_back(entry->path());
    }
  }
  Paths files = text_files.empty() ? parquet_files : text_files;
  if (files.empty()) throw UserError("{} has no .txt file with text", root.string());
  std::ranges::sort(files);
  return files;
}

// Returns the entry of the corpus directory that is named after `split`, or an empty path.
fs::path FindSplitEntry(const CorpusSource& source, Split split) {
  std::error_code not_a_directory;
  for (const fs::path& entry : fs::directory_iterator(source.path, not_a_directory)) {
    const std::string name = ToLower(entry.filename().string());
    if (name == GetSplitName(split) ||
        (source.is_verbatim && name == std::format("{}.txt", GetSplitName(split))))
      return entry;
  }
  return {};
}

}  // namespace

FileSelection SelectFilesVersion1(const CorpusSource& source, Split split) {
  const fs::path root = source.path;
  if (const fs::path entry = FindSplitEntry(source, split); !entry.empty())
    return {ListFiles(entry)};
  Paths files = ListFiles(root);
  const Split other = split == Split::kTrain ? Split::kTest : Split::kTrain;
  if (!FindSplitEntry(source, other).empty()) return {SplitFiles(root, files).GetFiles(split)};
  if (GetLowerCaseExtension(files.front()) != ".parquet") {
    return HoldOutFiles(files, root, split, [&](const fs::path& file) {
      return file.lexically_relative(root).string();
    });
  }
  if (split == Split::kTest) return {SplitFiles(root, files).GetFiles(split)};
  std::erase_if(files, [](const fs::path& file) {
    return !ToLower(file.filename().string()).starts_with("train");
  });
  if (files.empty()) throw UserError("{} has no train*.parquet", root.string());
  return {files};
}

}  // namespace baton
