#include "trainer/config/path_mix.h"

#include <algorithm>
#include <filesystem>
#include <format>

#include "base/paths.h"
#include "base/strings.h"
#include "trainer/config/value_types.h"

namespace baton {
namespace {

bool IsExistingPath(std::string_view text) {
  std::error_code ignored_error;
  return std::filesystem::exists(ExpandHome(text), ignored_error);
}

WeightedPath ParseWeightedPath(std::string_view text) {
  double weight = 1;
  const size_t colon_offset = text.rfind(':');
  if (colon_offset != std::string_view::npos && !IsExistingPath(text)) {
    const std::string_view suffix = Trim(text.substr(colon_offset + 1));
    const std::string_view path = text.substr(0, colon_offset);
    if (ParseNumber<double>(suffix) || IsExistingPath(path)) {
      weight = ParseValue(MakeRealType(1e-9, 1e15), suffix, std::format("{}'s weight: ", path));
      text = path;
    }
  }
  if (text.empty()) throw UserError("a path is empty");
  return {ParseValue(MakePathType(""), text), weight};
}

// Returns true if `entry` is PATH or PATH:WEIGHT, where PATH exists or has a wildcard.
bool NamesData(std::string_view entry) {
  const size_t colon_offset = entry.rfind(':');
  if (colon_offset != std::string_view::npos &&
      ParseNumber<double>(Trim(entry.substr(colon_offset + 1))))
    entry = entry.substr(0, colon_offset);
  return IsExistingPath(entry) || entry.find_first_of("*?[") != std::string_view::npos;
}

}  // namespace

PathMix ParsePathMix(const std::vector<std::string>& texts) {
  std::vector<std::string_view> entries(texts.begin(), texts.end());
  if (texts.size() == 1 && texts[0].empty()) return {};
  if (texts.size() == 1) {
    entries = SplitString(texts[0], ',');
    std::ranges::transform(entries, entries.begin(), Trim);
    // A stored run's path may contain commas and colons, and may no longer exist.
    if (IsExistingPath(texts[0]) || !std::ranges::all_of(entries, NamesData))
      return {{ParseValue(MakePathType(""), texts[0])}};
  }
  PathMix paths;
  for (const std::string_view entry : entries) {
    const WeightedPath path = ParseWeightedPath(entry);
    if (std::ranges::contains(paths, path.path, &WeightedPath::path))
      throw UserError("{} is listed twice", path.path);
    paths.push_back(path);
  }
  if (paths.size() == 1) paths[0].weight = 1;
  return paths;
}

std::vector<std::string> FormatPathMix(const PathMix& paths) {
  if (paths.size() < 2) return {paths.empty() ? "" : paths[0].path};
  std::vector<std::string> texts;
  texts.reserve(paths.size());
  for (const auto& [path, weight] : paths)
    texts.push_back(std::format("{}:{}", path, FormatValue(weight)));
  return texts;
}

}  // namespace baton
