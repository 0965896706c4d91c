// Parses and formats context lengths such as "4k", "1M" and "16seg".
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// Parses "0k", "4k", "1M" or "512" as a token count (k is 1,000 and M is 1,000,000). Throws a
// UserError unless the result is an integer from 0 to 1000M.
int64_t ParseLength(std::string_view text);
// Splits a comma-separated list of lengths. Throws a UserError if a comma could be a thousands or
// decimal separator, as in "4,000".
std::vector<std::string_view> SplitLengthList(std::string_view text);
// Parses a comma-separated list of token counts in order, dropping duplicates.
std::vector<int64_t> ParseLengths(std::string_view text);
// The inverse of ParseLength: 4000 gives "4k", and 512 gives "512".
std::string FormatLength(int64_t token_count);

// A length in either unit. In tokens it measures a sample's context. In segments it measures the
// whole sample, question and answer included, as a curriculum stage does. Lengths in tokens sort
// before those in segments.
struct SampleLength {
  bool is_in_segments = false;
  int64_t count = 0;

  // Throws a UserError if the result exceeds the limit of ParseLength.
  int64_t ToTokens(int64_t segment_length) const;
  auto operator<=>(const SampleLength&) const = default;
};

// Parses what ParseLength does, or a positive segment count: "16seg" or "16 segments", in any case.
SampleLength ParseSampleLength(std::string_view text);
// Parses a comma-separated list in order, dropping duplicates.
std::vector<SampleLength> ParseSampleLengths(std::string_view text);
// Returns "4k" or "16seg".
std::string FormatLength(const SampleLength& length);

}  // namespace baton
