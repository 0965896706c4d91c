#include "data/length.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <regex>

#include "base/error.h"
#include "base/strings.h"

namespace baton {
namespace {

constexpr int64_t kThousand = 1000;
constexpr int64_t kMillion = kThousand * kThousand;
constexpr int64_t kMaxLength = kThousand * kMillion;

template <typename Length>
std::vector<Length> ParseDistinctLengths(std::string_view text, Length (*parse)(std::string_view)) {
  std::vector<Length> lengths;
  for (const std::string_view part : SplitLengthList(text)) {
    const Length length = parse(part);
    if (!std::ranges::contains(lengths, length)) lengths.push_back(length);
  }
  return lengths;
}

}  // namespace

int64_t ParseLength(std::string_view text) {
  std::string number = ToLower(Trim(text));
  const int64_t unit = number.ends_with('k') ? kThousand : number.ends_with('m') ? kMillion : 1;
  if (unit > 1) number.pop_back();
  const double token_count = ParseNumber<double>(number).value_or(-1) * unit;
  // Without a unit, the point in "4.000" may be a thousands separator, so it is rejected.
  const bool is_integer =
      unit > 1 ? std::abs(token_count - std::round(token_count)) < 1e-6
               : number.find('.') == std::string::npos && token_count == std::round(token_count);
  if (!is_integer || token_count < 0 || token_count > kMaxLength) {
    throw UserError("'{}' is not a length: give tokens, such as 0k, 500, 4k or 1M, up to {}", text,
                    FormatLength(kMaxLength));
  }
  return std::llround(token_count);
}

std::vector<std::string_view> SplitLengthList(std::string_view text) {
  // Matches "4,000", "16,000", "1,500" and "1,5k".
  static const std::regex ambiguous_comma(R"(\d,0\d\d(?!\d)|(^|,)[1-9],(\d{3}(?![\dkm])|\d[km]))",
                                          std::regex::icase);
  if (std::regex_search(text.begin(), text.end(), ambiguous_comma)) {
    throw UserError(
        "'{}' could be one number or a list of lengths; drop the comma, or put a space after it",
        text);
  }
  return SplitString(text, ',');
}

std::vector<int64_t> ParseLengths(std::string_view text) {
  return ParseDistinctLengths(text, ParseLength);
}

std::string FormatLength(int64_t token_count) {
  if (token_count > 0 && token_count % kMillion == 0)
    return std::format("{}M", token_count / kMillion);
  return token_count % kThousand == 0 ? std::format("{}k", token_count / kThousand)
                                      : std::to_string(token_count);
}

int64_t SampleLength::ToTokens(int64_t segment_length) const {
  if (!is_in_segments) return count;
  if (count > kMaxLength / segment_length) {
    throw UserError("{} segments of {} tokens exceed the maximum length of {}", count,
                    segment_length, FormatLength(kMaxLength));
  }
  return count * segment_length;
}

SampleLength ParseSampleLength(std::string_view text) {
  static const std::regex in_segments(R"((.*?)\s*seg(s|ments?)?)", std::regex::icase);
  const std::string trimmed(Trim(text));
  std::smatch match;
  if (!std::regex_match(trimmed, match, in_segments)) return {.count = ParseLength(text)};
  const int64_t count = ParseNumber<int64_t>(match.str(1)).value_or(0);
  if (count < 1 || count > kMaxLength)
    throw UserError("'{}' is not a length: give a positive number of segments, as in 16seg", text);
  return {.is_in_segments = true, .count = count};
}

std::vector<SampleLength> ParseSampleLengths(std::string_view text) {
  return ParseDistinctLengths(text, ParseSampleLength);
}

std::string FormatLength(const SampleLength& length) {
  return length.is_in_segments ? std::format("{}seg", length.count) : FormatLength(length.count);
}

}  // namespace baton
