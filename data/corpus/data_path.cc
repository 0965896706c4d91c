#include "data/corpus/data_path.h"

#include <fnmatch.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <span>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/strings.h"
#include "data/corpus/split_files.h"
#include "data/formats/input_stream.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Returns true for a dataset repository's metadata, such as README.txt or dataset_info.json.
bool IsRepositoryFile(const fs::path& file) {
  static const std::set<std::string> names = {
      "changelog",     "citation",     "copying",   "dataset_dict", "dataset_info",
      "dataset_infos", "licence",      "license",   "md5sums",      "notice",
      "readme",        "requirements", "sha256sums"};
  const std::string stem = ToLower(file.stem().string());
  return names.contains(stem) || (stem.ends_with("_results") && file.extension() == ".json");
}

bool IsHiddenEntry(const fs::path& path) {
  return path.filename().string().starts_with('.') || path.filename() == "__MACOSX";
}

// Collects files, and applies the rules that directories and patterns share.
struct FileCollector {
  void AddEntry(const fs::directory_entry& entry) {
    const fs::path& path = entry.path();
    const bool has_extension = std::ranges::contains(extensions, GetDataExtension(path));
    if (!entry.exists()) {
      if ((has_extension && !fs::exists(RemoveCompressionSuffix(path))) || !path.has_extension())
        ThrowIfDanglingSymlink(path);
      return;
    }
    if (!entry.is_regular_file() || entry.file_size() == 0) {
      if (has_extension) empty_entries.insert(path);
    } else if (!IsRepositoryFile(RemoveCompressionSuffix(path))) {
      (has_extension ? data_files : other_files).push_back(path);
      if (!has_extension && std::ranges::contains(extensions, GetDataExtension(path.stem())))
        unsupported_files.push_back(path);
    }
  }

  void AddDirectory(const fs::path& directory) {
    const size_t other_count = other_files.size();
    fs::recursive_directory_iterator entry(directory,
                                           fs::directory_options::follow_directory_symlink);
    for (; entry != fs::end(entry); ++entry) {
      if (IsHiddenEntry(entry->path())) {
        entry.disable_recursion_pending();
      } else {
        AddEntry(*entry);
      }
    }
    other_files.resize(other_count);
  }

  // Adds what the components `pattern` match below `path`.
  void AddMatches(const fs::path& path, std::span<const fs::path> pattern) {
    const bool is_directory = fs::is_directory(path);
    if (pattern.empty())
      return is_directory ? AddDirectory(path) : AddEntry(fs::directory_entry(path));
    if (!is_directory) return;
    if (!HasWildcard(pattern[0])) {  // Also "..", and the empty component after a final slash.
      if (fs::exists(fs::symlink_status(path / pattern[0])))
        AddMatches(path / pattern[0], pattern.subspan(1));
      return;
    }
    const bool is_recursive = pattern[0] == "**";
    if (is_recursive) AddMatches(path, pattern.subspan(1));
    if (is_recursive && pattern.size() == 1) return;
    for (const fs::path& child : fs::directory_iterator(path)) {
      if (!IsHiddenEntry(child) && fnmatch(pattern[0].c_str(), child.filename().c_str(), 0) == 0)
        AddMatches(child, pattern.subspan(is_recursive ? 0 : 1));
    }
  }

  // Returns data_files without the compressed copies. `files` is empty if none remains.
  DataFiles SelectDataFiles(const fs::path& root) const {
    DataFiles result{root, RemoveCompressedCopies(data_files)};
    // Stored runs depend on an empty file hiding its compressed copy.
    std::erase_if(result.files, [&](const fs::path& file) {
      return empty_entries.contains(RemoveCompressionSuffix(file));
    });
    std::set<fs::path> candidates(data_files.begin(), data_files.end());
    candidates.insert_range(unsupported_files);
    std::ranges::set_difference(candidates, result.files, std::back_inserter(result.skipped_files));
    return result;
  }

  static bool HasWildcard(const fs::path& path) {
    return path.string().find_first_of("*?[") != std::string::npos;
  }

  const std::vector<std::string>& extensions;
  Paths data_files;
  Paths other_files;                 // Those that a pattern matches, with another extension.
  Paths unsupported_files;           // With a data extension before an unknown suffix.
  std::set<fs::path> empty_entries;  // With a data extension.
};

std::string FormatErrorSuffix(const DataFiles& data_files) {
  const std::vector<std::string> notes = data_files.FormatNotes();
  return notes.empty() ? "" : "; " + notes[0];
}

}  // namespace

std::vector<std::string> DataFiles::FormatNotes() const {
  if (skipped_files.empty()) return {};
  return {
      "files with an unsupported suffix, and compressed copies of other files (even of empty "
      "ones), are not read; unused are " +
      FormatPaths(skipped_files, root)};
}

std::string GetLowerCaseExtension(const fs::path& file) {
  return ToLower(file.extension().string());
}

std::string GetDataExtension(const fs::path& file) {
  return GetLowerCaseExtension(RemoveCompressionSuffix(file));
}

Paths RemoveCompressedCopies(Paths files) {
  std::ranges::sort(files);  // A file precedes its compressed copies.
  std::set<fs::path> seen;
  std::erase_if(files, [&](const fs::path& file) {
    return !seen.insert(RemoveCompressionSuffix(file)).second;
  });
  return files;
}

bool IsGlobPattern(const fs::path& path) {
  std::error_code ignored;
  return FileCollector::HasWildcard(path) && !fs::exists(fs::symlink_status(path, ignored));
}

DataFiles ExpandDataPath(const fs::path& path, const std::vector<std::string>& extensions) try {
  FileCollector collector{extensions};
  if (fs::is_directory(path)) {
    collector.AddDirectory(path);
    DataFiles result = collector.SelectDataFiles(path);
    if (!result.files.empty()) return result;
    throw UserError("{} has no {} file with text{}", path.string(), JoinStrings(extensions, " or "),
                    FormatErrorSuffix(result));
  }
  if (!IsGlobPattern(path)) {
    // Throws if the file is unreadable. Opening a named pipe would disconnect its writer.
    if (!fs::is_other(path)) OpenFile(path);
    return {path, {path}};
  }
  fs::path root;
  auto component = path.begin();
  while (!FileCollector::HasWildcard(*component) || fs::is_directory(root / *component))
    root /= *component++;
  if (root.empty()) root = ".";
  collector.AddMatches(root, Paths(component, path.end()));
  if (collector.data_files.empty()) collector.data_files = collector.other_files;
  DataFiles result = collector.SelectDataFiles(root);
  if (!result.files.empty()) return result;
  throw UserError("the pattern {} matches no data file{}", path.string(),
                  FormatErrorSuffix(result));
} catch (const fs::filesystem_error& error) {
  throw UserError("cannot read {}: {}", (error.path1().empty() ? path : error.path1()).string(),
                  error.code().message());
}

}  // namespace baton
