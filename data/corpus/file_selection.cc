#include "data/corpus/file_selection.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/strings.h"
#include "data/formats/input_stream.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Keeps only the `files` whose extension has the most bytes, and adds a note about the others. A
// directory may hold one corpus in two formats, or metadata next to the corpus.
void KeepLargestFormat(const fs::path& root, Paths& files, std::vector<std::string>& notes) {
  std::map<std::string, Paths> by_extension;
  for (const fs::path& file : files) by_extension[GetDataExtension(file)].push_back(file);
  if (by_extension.size() < 2) return;
  const auto largest = std::ranges::max_element(
      by_extension, {}, [](const auto& entry) { return SumFileSizes(entry.second); });
  std::erase_if(files,
                [&](const fs::path& file) { return GetDataExtension(file) == largest->first; });
  notes.push_back(std::format("only the {} files are read; unused are {}", largest->first,
                              FormatPaths(files, root)));
  files = largest->second;
}

FileSelection SelectSplitFiles(const DataFiles& expanded, Split split) {
  const fs::path& root = expanded.root;
  const Paths& files = expanded.files;
  if (expanded.is_single_file()) return HoldOutFiles(files, root, split, {});
  // A file in a minority format, such as test_notes.txt next to Parquet files, defines no split.
  FileSelection selection{files};
  KeepLargestFormat(root, selection.files, selection.notes);
  const SplitFiles split_files(root, files);
  if (split_files.has_split_directory || SplitFiles(root, selection.files).is_named()) {
    selection = {split_files.GetFiles(split)};
    KeepLargestFormat(root, selection.files, selection.notes);
    selection.notes.push_back(split_files.Describe());
    return selection;
  }
  // Hashing only the file name, where it is unique, keeps a file in its split when it is moved,
  // compressed or decompressed.
  std::map<fs::path, int> name_counts;
  for (const fs::path& file : selection.files)
    ++name_counts[RemoveCompressionSuffix(file.filename())];
  FileSelection held_out = HoldOutFiles(selection.files, root, split, [&](const fs::path& file) {
    const fs::path name = RemoveCompressionSuffix(file.filename());
    return (name_counts[name] == 1 ? name : RemoveCompressionSuffix(file.lexically_relative(root)))
        .string();
  });
  held_out.notes.insert(held_out.notes.end(), selection.notes.begin(), selection.notes.end());
  return held_out;
}

}  // namespace

FileSelection HoldOutFiles(Paths files, const fs::path& root, Split split,
                           const std::function<std::string(const fs::path&)>& get_name) {
  if (files.size() == 1)
    return {files, true, {"the last tenth of its only file is kept for testing"}};
  const auto hash_name = [&](const fs::path& file) { return HashText(get_name(file)); };
  const auto [lowest, highest] = std::ranges::minmax(files, {}, hash_name);
  Paths train, test;
  for (const fs::path& file : files) {
    const bool is_test =
        file == lowest || (file != highest && hash_name(file) < UINT64_MAX / kTestSplitDivisor);
    (is_test ? test : train).push_back(file);
  }
  return {split == Split::kTest ? test : train,
          false,
          {std::format("{} of its {} files are kept for testing: {}", test.size(), files.size(),
                       FormatPaths(test, root))}};
}

FileSelection SelectAllFiles(const fs::path& path) {
  const DataFiles expanded = ExpandDataPath(path, kDataExtensions);
  FileSelection selection{.files = expanded.files, .notes = expanded.FormatNotes()};
  KeepLargestFormat(expanded.root, selection.files, selection.notes);
  return selection;
}

FileSelection SelectFiles(const CorpusSource& source, Split split) {
  ThrowIfPipeOrDevice(source.path);
  if (source.version == 1) {
    if (!fs::is_directory(source.path)) OpenFile(source.path);  // Throws if it is unreadable.
    return SelectFilesVersion1(source, split);
  }
  const DataFiles expanded = ExpandDataPath(source.path, kDataExtensions);
  FileSelection selection = SelectSplitFiles(expanded, split);
  selection.notes.append_range(expanded.FormatNotes());
  return selection;
}

}  // namespace baton
