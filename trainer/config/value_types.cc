#include "trainer/config/value_types.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <format>
#include <map>
#include <regex>
#include <set>

#include "base/paths.h"
#include "base/strings.h"

namespace baton {
namespace {

constexpr auto kFormatValue = [](const auto& value) { return FormatValue(value); };

// Parses a decimal number, which may contain underscores, followed by a key of `units`. Returns the
// number times that unit's factor.
std::optional<double> ParseScaledNumber(std::string_view text,
                                        const std::map<std::string, double>& units) {
  std::string digits(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  for (const auto& [unit, factor] : units) {
    if (!digits.ends_with(unit)) continue;
    const std::string_view number = std::string_view(digits).substr(0, digits.size() - unit.size());
    const std::optional<double> value = ParseNumber<double>(Trim(number));
    if (value && std::isfinite(*value)) return *value * factor;
  }
  return std::nullopt;
}

// Returns `path`, or throws a UserError if it is not valid UTF-8: the YAML writer that stores a
// run's config would replace the invalid bytes.
std::string CheckStorable(std::string path) {
  if (YAML::Load(YAML::Dump(YAML::Node(path))).Scalar() != path)
    throw UserError(
        "the path {:?} is not UTF-8 text, so a run can't store it; rename it, or link to it", path);
  return path;
}

std::string MakeAbsolutePath(std::string_view text) {
  std::filesystem::path normalized = std::filesystem::absolute(ExpandHome(text)).lexically_normal();
  return normalized.has_filename() ? normalized : normalized.parent_path();
}

}  // namespace

ValueType<int64_t> MakeIntegerType(int64_t min, int64_t max) {
  const auto parse = [=](std::string_view text) -> std::optional<int64_t> {
    static const std::regex thousands_pattern(R"([1-9]\d{0,2}\.\d{3})");
    if (text.size() < 8 && std::regex_match(text.begin(), text.end(), thousands_pattern))
      throw UserError("'{}' could be a decimal fraction or thousands; write it without the point",
                      text);
    const auto value = ParseScaledNumber(text, {{"", 1}, {"k", 1e3}, {"K", 1e3}, {"M", 1e6}});
    if (!value || *value < min || *value > max) return std::nullopt;
    // 1.1k is 1100 only up to rounding.
    if (std::abs(*value - std::round(*value)) > 1e-6) return std::nullopt;
    return std::llround(*value);
  };
  return {std::format("a whole number from {} to {}", min, max), parse, kFormatValue};
}

ValueType<double> MakeRealType(double min, double max) {
  const auto parse = [=](std::string_view text) {
    const auto value = ParseScaledNumber(text, {{"", 1}});
    return value && *value >= min && *value <= max ? value : std::nullopt;
  };
  return {std::format("a number from {} to {}", FormatValue(min), FormatValue(max)), parse,
          kFormatValue};
}

ValueType<std::string> MakeChoiceType(const std::vector<std::string>& choices) {
  const auto parse = [=](std::string_view text) {
    const auto choice = std::ranges::find(choices, ToLower(text));
    return choice != choices.end() ? std::optional(*choice) : std::nullopt;
  };
  return {JoinStrings(choices, " or "), parse, kFormatValue};
}

ValueType<bool> MakeBoolType() {
  const auto parse = [](std::string_view text) -> std::optional<bool> {
    if (MakeChoiceType({"true", "yes", "on", "1"}).parse(text)) return true;
    if (MakeChoiceType({"false", "no", "off", "0"}).parse(text)) return false;
    return std::nullopt;
  };
  return {"true or false", parse, kFormatValue};
}

ValueType<std::optional<bool>> MakeBoolOrAutoType() {
  ValueType<std::optional<bool>> value_type = MakeOptionalType(MakeBoolType());
  value_type.expected_values = "true, false or auto";
  return value_type;
}

ValueType<std::vector<int64_t>> MakeIndexListType(int64_t max) {
  const auto parse = [=](std::string_view text) -> std::optional<std::vector<int64_t>> {
    std::set<int64_t> indices;
    for (const std::string_view range : SplitString(text, ',')) {
      const std::vector<std::string_view> bounds = SplitString(range, '-');
      const auto first = MakeIntegerType(0, max).parse(bounds.front());
      const auto last = MakeIntegerType(0, max).parse(bounds.back());
      if (bounds.size() > 2 || !first || !last || *first > *last) return std::nullopt;
      for (int64_t index = *first; index <= *last; ++index) indices.insert(index);
    }
    return std::vector(indices.begin(), indices.end());
  };
  return {"numbers and ranges, such as 0,4-7", parse,
          [](const std::vector<int64_t>& indices) { return JoinStrings(indices, ","); }};
}

ValueType<std::vector<std::string>> MakeNameListType() {
  const auto parse = [](std::string_view text) -> std::optional<std::vector<std::string>> {
    const auto is_name_character = [](unsigned char character) {
      return std::isalnum(character) != 0 || std::string_view("_.-").contains(character);
    };
    std::set<std::string> names;
    for (const std::string_view part : SplitString(text, ',')) {
      const std::string_view name = Trim(part);
      if (name.empty() || !std::ranges::all_of(name, is_name_character)) return std::nullopt;
      names.emplace(name);
    }
    if (names.empty()) return std::nullopt;
    return std::vector(names.begin(), names.end());
  };
  return {"names, such as q_proj,v_proj", parse,
          [](const std::vector<std::string>& names) { return JoinStrings(names, ","); }};
}

ValueType<FractionRange> MakeFractionRangeType() {
  const auto parse = [](std::string_view text) -> std::optional<FractionRange> {
    const std::vector<std::string_view> bounds = SplitString(text, '-');
    const auto begin = ParseScaledNumber(Trim(bounds.front()), {{"", 1}, {"%", 0.01}});
    const auto end = ParseScaledNumber(Trim(bounds.back()), {{"", 1}, {"%", 0.01}});
    if (bounds.size() != 2 || !begin || !end || *begin > *end || *end > 1) return std::nullopt;
    return FractionRange{std::round(*begin * 1e4) / 1e4, std::round(*end * 1e4) / 1e4};
  };
  return {"two shares of 1, such as 0.25-0.5", parse, [](const FractionRange& range) {
            return std::format("{}-{}", FormatValue(range.begin), FormatValue(range.end));
          }};
}

ValueType<double> MakeDurationType(double min_seconds) {
  const auto parse = [=](std::string_view text) {
    const auto seconds =
        ParseScaledNumber(text, {{"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
    return seconds && *seconds >= min_seconds && *seconds <= 1e9 ? seconds : std::nullopt;
  };
  const auto format_seconds = [](const double& seconds) {
    return std::fmod(seconds, 60) == 0 ? FormatValue(seconds / 60) + "m"
                                       : FormatValue(seconds) + "s";
  };
  return {"a duration such as 30s, 10m or 2h", parse, format_seconds};
}

ValueType<Interval> MakeIntervalType() {
  const ValueType<double> duration = MakeDurationType(1e-9);
  const auto parse = [=](std::string_view text) -> std::optional<Interval> {
    if (text.ends_with('M') && ParseScaledNumber(text, {{"M", 1}})) {
      throw UserError(
          "'{0}M' could be minutes or millions of steps; write {0}m for minutes, or the steps in "
          "digits",
          text.substr(0, text.size() - 1));
    }
    if (const auto steps = MakeIntegerType(1, 1'000'000'000).parse(text))
      return Interval{.steps = *steps};
    if (const auto seconds = duration.parse(text)) return Interval{.seconds = *seconds};
    return std::nullopt;
  };
  const auto format_interval = [=](const Interval& interval) {
    return interval.steps > 0 ? FormatValue(interval.steps) : duration.format(interval.seconds);
  };
  return {"a number of steps, or " + duration.expected_values, parse, format_interval};
}

ValueType<std::string> MakePathType(const std::string& keyword) {
  const auto parse = [=](std::string_view text) -> std::optional<std::string> {
    if (ToLower(text) == keyword) return keyword;
    return text.empty() ? std::nullopt : std::optional(CheckStorable(MakeAbsolutePath(text)));
  };
  return {keyword.empty() ? "a path" : "a path, or " + keyword, parse, kFormatValue};
}

ValueType<std::string> MakeSourceType(const std::string& expected_values) {
  const auto parse = [](std::string_view text) {
    while (text.size() > 1 && text.ends_with('/')) text.remove_suffix(1);
    return std::optional(
        CheckStorable(text.starts_with('~') ? MakeAbsolutePath(text) : std::string(text)));
  };
  return {expected_values, parse, kFormatValue};
}

}  // namespace baton
