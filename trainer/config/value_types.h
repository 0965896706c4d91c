// Parsers and formatters for config values. They accept common spellings: 1e-4, 010, 4k, 1M, True,
// 10m.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/config/config.h"

namespace baton {

template <typename T>
struct ValueType {
  std::string expected_values;  // For help and errors, such as "true or false".
  std::function<std::optional<T>(std::string_view)> parse;  // Empty if invalid.
  std::function<std::string(const T&)> format;
};

// Throws a UserError that starts with `error_prefix` if `text` is invalid.
template <typename T>
T ParseValue(const ValueType<T>& value_type, std::string_view text,
             std::string_view error_prefix = "") {
  std::optional<T> value = value_type.parse(text);
  if (!value)
    throw UserError("{}expected {}, not '{}'", error_prefix, value_type.expected_values, text);
  return *std::move(value);
}

// Both bounds are inclusive. Integers may have the suffix k or M.
ValueType<int64_t> MakeIntegerType(int64_t min, int64_t max);
ValueType<double> MakeRealType(double min, double max);
ValueType<bool> MakeBoolType();
// One of the lower-case `choices`, in any letter case.
ValueType<std::string> MakeChoiceType(const std::vector<std::string>& choices);
// true, false or auto, in any spelling that MakeBoolType() accepts.
ValueType<std::optional<bool>> MakeBoolOrAutoType();
// Indices from 0 to `max` and ranges of them, such as 0,4-7. The result is sorted and unique.
ValueType<std::vector<int64_t>> MakeIndexListType(int64_t max);
// One or more module names, such as q_proj,mlp.up_proj. The result is sorted and unique.
ValueType<std::vector<std::string>> MakeNameListType();
// A range within [0, 1], such as 0.25-0.5 or 25%-50%.
ValueType<FractionRange> MakeFractionRangeType();
// In seconds, from a text such as 30s, 10m, 1.5h or 2d.
ValueType<double> MakeDurationType(double min_seconds);
// A number of steps, or a duration such as 30s, 10m or 1.5h.
ValueType<Interval> MakeIntervalType();
// A path, made absolute so that a run works from any directory, or else `keyword`.
ValueType<std::string> MakePathType(const std::string& keyword);
// A hub name or path that is read only when a run starts. A relative path stays relative, so that
// the project's directory may move.
ValueType<std::string> MakeSourceType(const std::string& expected_values);

// Extends `value_type` with `keyword` as the spelling of `value`.
template <typename T>
ValueType<T> WithKeyword(const ValueType<T>& value_type, const std::string& keyword,
                         const T& value) {
  return {value_type.expected_values + ", or " + keyword,
          [=](std::string_view text) {
            return MakeChoiceType({keyword}).parse(text) ? value : value_type.parse(text);
          },
          [=](const T& current_value) {
            return current_value == value ? keyword : value_type.format(current_value);
          }};
}

// Extends `value_type` with `keyword` as the spelling of std::nullopt.
template <typename T>
ValueType<std::optional<T>> MakeOptionalType(const ValueType<T>& value_type,
                                             const std::string& keyword = "auto") {
  using ParseResult = std::optional<std::optional<T>>;  // The outer one is empty if invalid.
  const auto parse = [=](std::string_view text) -> ParseResult {
    if (MakeChoiceType({keyword}).parse(text)) return ParseResult(std::in_place, std::nullopt);
    const std::optional<T> value = value_type.parse(text);
    if (!value) return ParseResult();
    return ParseResult(std::in_place, *value);
  };
  const auto format = [=](const std::optional<T>& value) {
    return value ? value_type.format(*value) : keyword;
  };
  return {value_type.expected_values + ", or " + keyword, parse, format};
}

// Like MakeOptionalType() for a list of choices, which then starts with auto.
template <typename T>
ValueType<std::optional<T>> MakeChoiceOrAutoType(const ValueType<T>& choice_type) {
  ValueType<std::optional<T>> value_type = MakeOptionalType(choice_type);
  value_type.expected_values = "auto or " + choice_type.expected_values;
  return value_type;
}

// One of the names in kEnumNames<Enum>, in any letter case.
template <NamedEnum Enum>
ValueType<Enum> MakeEnumType() {
  std::vector<std::string_view> names;
  names.reserve(kEnumNames<Enum>.size());
  for (const auto& entry : kEnumNames<Enum>) names.push_back(entry.name);
  return {JoinStrings(names, " or "),
          [](std::string_view text) { return ParseEnum<Enum>(ToLower(text)); },
          [](const Enum& value) { return std::string(GetEnumName(value)); }};
}

}  // namespace baton
