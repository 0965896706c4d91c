// Expands a file, a directory or a glob pattern to data files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

using Paths = std::vector<std::filesystem::path>;

// The extensions of corpus files. All but the first are those of record files.
inline const std::vector<std::string> kDataExtensions = {".txt", ".jsonl", ".ndjson", ".json",
                                                         ".parquet"};

struct DataFiles {
  // The file or directory itself, or the directory before a pattern's first wildcard.
  std::filesystem::path root;
  Paths files;  // Sorted, and at least one.
  // Compressed copies, and data files with an unsupported suffix, such as a.jsonl.lz4. Sorted.
  Paths skipped_files;

  // True if the user named one file, whose name then defines no split.
  bool is_single_file() const { return files.front() == root; }
  // Returns a log line that lists skipped_files, if there are any.
  std::vector<std::string> FormatNotes() const;
};

// Expands a file, a directory or a glob pattern with *, ?, [...] and **. A directory has the
// non-empty files at any depth whose GetDataExtension() is in `extensions`, except hidden entries,
// repository metadata (LICENSE.txt, dataset_info.json) and compressed copies of other files, even
// of empty ones. An existing path is never a pattern. A pattern selects the data files that match
// it or lie in a directory that does or, if there are none, the matching files of any extension.
// Throws a UserError if `path` is missing or selects no file.
DataFiles ExpandDataPath(const std::filesystem::path& path,
                         const std::vector<std::string>& extensions);

// Returns true if `path` has a wildcard and does not exist.
bool IsGlobPattern(const std::filesystem::path& path);

// Returns `files` sorted, with only the first of a.txt, a.txt.gz and a.txt.zst.
Paths RemoveCompressedCopies(Paths files);

std::string GetLowerCaseExtension(const std::filesystem::path& file);
// Returns the lower-case extension before a compression suffix: ".jsonl" for "a.JSONL.gz".
std::string GetDataExtension(const std::filesystem::path& file);

}  // namespace baton
