// Assigns data files to splits by their names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "data/corpus/data_path.h"
#include "data/split.h"

namespace baton {

// A file's split is given by a directory (train/a.txt), or else by a word in its name
// (corpus_train.txt, testData.parquet). Files with neither are unused if there is a training split,
// and become the training split if there is only a test split.
struct SplitFiles {
  SplitFiles(const std::filesystem::path& directory, const Paths& files);

  // False if no name indicates a split, so that the caller must hold out test data itself.
  bool is_named() const { return !train.empty() || !validation.empty() || !test.empty(); }
  // Returns the files of `split`; kTest falls back to the validation files. Throws a UserError if
  // there are none.
  const Paths& GetFiles(Split split) const;
  // Returns a log line that lists the test files and the unused files.
  std::string Describe() const;

  std::filesystem::path directory;
  Paths train, validation, test, unused;
  bool has_split_directory = false;
};

// Lists the first few `files` relative to `directory`, followed by the number of the others.
std::string FormatPaths(const Paths& files, const std::filesystem::path& directory);

// Throws a UserError if `path` is a pipe, a socket or a device, which cannot be read twice.
void ThrowIfPipeOrDevice(const std::filesystem::path& path);

int64_t SumFileSizes(const Paths& files);

}  // namespace baton
