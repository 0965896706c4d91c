#include "data/corpus/split_files.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/formats/input_stream.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

constexpr size_t kMaxListedPaths = 8;

enum class SplitLabel { kNone, kTrain, kValidation, kTest };

SplitLabel ParseSplitWord(std::string_view word) {
  using enum SplitLabel;
  static const std::map<std::string_view, SplitLabel> labels = {
      {"train", kTrain},      {"training", kTrain}, {"validation", kValidation},
      {"valid", kValidation}, {"val", kValidation}, {"dev", kValidation},
      {"eval", kValidation},  {"test", kTest},      {"testing", kTest}};
  const auto it = labels.find(word);
  return it != labels.end() ? it->second : kNone;
}

// Returns the label of the outermost directory whose whole name is a split name.
SplitLabel GetDirectoryLabel(const fs::path& relative_path) {
  for (const fs::path& part : relative_path.parent_path()) {
    const SplitLabel label = ParseSplitWord(ToLower(part.string()));
    if (label != SplitLabel::kNone) return label;
  }
  return SplitLabel::kNone;
}

// Returns the label of a record file's name prefix, or of a .txt file's first whole word, so that
// a title such as "testament.txt" has none.
SplitLabel GetLeadingLabel(const fs::path& file) {
  const std::string stem = ToLower(RemoveCompressionSuffix(file).stem().string());
  for (const char* prefix : {"train", "test", "valid"}) {
    if (stem.starts_with(prefix) && GetDataExtension(file) != ".txt") return ParseSplitWord(prefix);
  }
  return ParseSplitWord(stem.substr(0, std::ranges::find_if_not(stem, IsLetter) - stem.begin()));
}

// Returns GetLeadingLabel(), or else the label of the last word in the path that is a split name.
SplitLabel GetNameLabel(const fs::path& relative_path) {
  SplitLabel label = GetLeadingLabel(relative_path);
  if (label != SplitLabel::kNone) return label;
  std::string words = " ";
  for (const char c : RemoveCompressionSuffix(relative_path).replace_extension().string()) {
    if (!IsLetter(c) || (IsUpper(c) && !IsUpper(words.back())))
      words += ' ';  // Also splits camelCase.
    if (IsLetter(c)) words += c;
  }
  words = ToLower(words);
  for (std::string_view word : SplitString(words, ' ')) {
    if (word.ends_with("set")) word.remove_suffix(3);
    if (ParseSplitWord(word) != SplitLabel::kNone) label = ParseSplitWord(word);
  }
  return label;
}

}  // namespace

void ThrowIfPipeOrDevice(const fs::path& path) {
  if (fs::is_other(path)) {
    throw UserError("{} is a pipe or a device; give a file, since a run reads it again",
                    path.string());
  }
}

int64_t SumFileSizes(const Paths& files) {
  int64_t bytes = 0;
  for (const fs::path& file : files) bytes += static_cast<int64_t>(fs::file_size(file));
  return bytes;
}

std::string FormatPaths(const Paths& files, const fs::path& directory) {
  std::vector<std::string> names;
  for (size_t index = 0; index < std::min(files.size(), kMaxListedPaths); ++index)
    names.push_back(files[index].lexically_relative(directory));
  return std::format(
      "{}{}", JoinStrings(names, ", "),
      files.size() > names.size() ? std::format(" and {} more", files.size() - names.size()) : "");
}

SplitFiles::SplitFiles(const fs::path& directory, const Paths& files) : directory(directory) {
  using enum SplitLabel;
  std::set<SplitLabel> labels_with_directory;
  for (const fs::path& file : files)
    labels_with_directory.insert(GetDirectoryLabel(file.lexically_relative(directory)));
  for (const fs::path& file : files) {
    const fs::path relative_path = file.lexically_relative(directory);
    SplitLabel label = GetDirectoryLabel(relative_path);
    // A split that has a directory includes no file from outside that directory.
    if (label == kNone && !labels_with_directory.contains(GetNameLabel(relative_path)))
      label = GetNameLabel(relative_path);
    if (label == kTrain) {
      train.push_back(file);
    } else if (label == kValidation) {
      validation.push_back(file);
    } else if (label == kTest) {
      test.push_back(file);
    } else {
      unused.push_back(file);
    }
  }
  has_split_directory = labels_with_directory.size() > labels_with_directory.count(kNone);
  if (unused.empty() || labels_with_directory.contains(kTrain)) return;
  // Decide whether "train" in a name denotes the split or is part of a book title:
  //   full.txt, train.txt, test.txt       the split; full.txt is unused
  //   night_train.txt, a.txt, b.txt       a title; no file is assigned to a split
  const auto is_leading = [](const fs::path& file) { return GetLeadingLabel(file) == kTrain; };
  const bool has_test_files = !test.empty() || !validation.empty();
  const bool has_more_unused_bytes = SumFileSizes(unused) > SumFileSizes(train);
  const bool has_more_unused_files = unused.size() > 2 * (files.size() - unused.size());
  const bool has_leading_name = std::ranges::any_of(train, is_leading);
  const bool are_titles =
      has_test_files ? !has_leading_name && has_more_unused_files && has_more_unused_bytes
                     : !has_leading_name || (has_more_unused_files && has_more_unused_bytes);
  if (!train.empty() && !are_titles) return;
  // All unlabeled files join the training split, which is defined only if there are test files.
  train.insert(train.end(), unused.begin(), unused.end());
  std::ranges::sort(train);
  unused.clear();
  if (!has_test_files) std::swap(unused, train);
}

const Paths& SplitFiles::GetFiles(Split split) const {
  const Paths& files = split == Split::kTrain ? train : test.empty() ? validation : test;
  if (!files.empty()) return files;
  throw UserError("{0} has no {1}/ and no file with '{1}' in its name: add one{2}",
                  directory.string(), GetSplitName(split),
                  split == Split::kTest ? ", or evaluate with --held-out" : "");
}

std::string SplitFiles::Describe() const {
  Paths ignored = unused;
  if (!test.empty()) ignored.insert(ignored.end(), validation.begin(), validation.end());
  const std::string text =
      test.empty() && validation.empty()
          ? "there are no test files"
          : "the test files are " + FormatPaths(GetFiles(Split::kTest), directory);
  return ignored.empty() ? text : text + "; unused are " + FormatPaths(ignored, directory);
}

}  // namespace baton
