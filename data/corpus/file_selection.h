// Selects the files of a corpus split from their names and sizes alone, without reading them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "data/corpus/corpus_source.h"
#include "data/corpus/split_files.h"

namespace baton {

// If file names define no splits, 1 / kTestSplitDivisor of the corpus is the test split.
inline constexpr int64_t kTestSplitDivisor = 10;

struct FileSelection {
  Paths files;
  bool is_shared = false;  // A single file holds both splits.
  std::vector<std::string> notes;
};

// source.path is a file, a directory or a glob pattern. Throws a UserError if the split has no
// files.
FileSelection SelectFiles(const CorpusSource& source, Split split);

// Returns the files of all splits of a file, a pipe, a directory or a glob pattern.
FileSelection SelectAllFiles(const std::filesystem::path& path);

// Assigns about a tenth of `files` to the test split by the hash of get_name(file), at least one
// and never all, and returns those of `split`. A single file is returned with is_shared set.
FileSelection HoldOutFiles(
    Paths files, const std::filesystem::path& root, Split split,
    const std::function<std::string(const std::filesystem::path&)>& get_name);

// SelectFiles for data version 1: runs started by Baton 0.5.0 must resume on the same text.
FileSelection SelectFilesVersion1(const CorpusSource& source, Split split);

}  // namespace baton
