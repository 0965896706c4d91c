#include "data/scoring/text_metrics.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "data/formats/unicode.h"
#include "data/scoring/regex_replacer.h"

namespace baton {
namespace {

using TextTokens = std::vector<std::string_view>;

// Python's str.lower(), in which a capital sigma at the end of a word becomes a final sigma.
std::string ConvertToLowerCase(std::string_view text) {
  static const RegexReplacer final_sigma(
      R"((?!\p{CI})\p{Cased}\p{CI}*+\K\x{3A3}(?!\p{CI}*+\p{Cased}))", "\u03C2");
  std::string lower;
  ForEachCodePoint(final_sigma.ReplaceAll(ReplaceInvalidUtf8(text)),
                   [&](int32_t code_point) { lower += EncodeLowerCase(code_point); });
  return lower;
}

// Returns the maximal runs of the characters that satisfy `is_token_character`.
TextTokens FindRuns(std::string_view text, bool (*is_token_character)(char)) {
  TextTokens runs;
  for (auto end = text.begin(); end != text.end();) {
    const auto begin = std::find_if(end, text.end(), is_token_character);
    end = std::find_if_not(begin, text.end(), is_token_character);
    if (begin != end) runs.emplace_back(begin, end);
  }
  return runs;
}

bool IsAsciiAlphanumeric(char c) { return IsLetter(c) || IsDigit(c); }

// Returns SQuAD's tokens of `text`, separated by one or more spaces.
std::string NormalizeSquadAnswer(std::string_view text) {
  // The classes are those of Python's \w and str.split(). No underscore remains at this point.
  static const RegexReplacer separators(
      R"((?<![\p{L}\p{N}])(?:a|an|the)(?![\p{L}\p{N}])|[\p{Z}\t-\r\x1C-\x1F\x{85}])", " ");
  std::string lower = ConvertToLowerCase(text);
  std::erase_if(lower, [](char c) { return c > ' ' && c <= '~' && !IsAsciiAlphanumeric(c); });
  return separators.ReplaceAll(lower);
}

double ComputeFMeasure(int64_t common_count, int64_t target_count, int64_t output_count) {
  if (common_count == 0) return 0;
  const double precision = static_cast<double>(common_count) / output_count;
  const double recall = static_cast<double>(common_count) / target_count;
  return 2 * precision * recall / (precision + recall);
}

int64_t ComputeLcsLength(const std::vector<size_t>& left, const std::vector<size_t>& right) {
  // After each token of `left`, lengths[j] is for its prefix so far and the first j of `right`.
  std::vector<int64_t> lengths(right.size() + 1);
  for (const size_t token : left) {
    int64_t diagonal = 0;
    for (size_t j = 0; j < right.size(); ++j) {
      const int64_t length =
          token == right[j] ? diagonal + 1 : std::max(lengths[j], lengths[j + 1]);
      diagonal = std::exchange(lengths[j + 1], length);
    }
  }
  return lengths.back();
}

}  // namespace

double ComputeTokenF1(std::string_view target, std::string_view output) {
  const auto is_not_space = [](char c) { return c != ' '; };
  const std::string normalized_target = NormalizeSquadAnswer(target);
  const std::string normalized_output = NormalizeSquadAnswer(output);
  const TextTokens target_tokens = FindRuns(normalized_target, is_not_space);
  const TextTokens output_tokens = FindRuns(normalized_output, is_not_space);
  if (target_tokens.empty() && output_tokens.empty()) return 1;
  std::unordered_map<std::string_view, int64_t> unmatched_counts;
  for (const std::string_view token : target_tokens) ++unmatched_counts[token];
  int64_t common_count = 0;
  for (const std::string_view token : output_tokens)
    common_count += unmatched_counts[token]-- > 0 ? 1 : 0;
  return ComputeFMeasure(common_count, std::ssize(target_tokens), std::ssize(output_tokens));
}

double ComputeRougeL(std::string_view target, std::string_view output) {
  std::unordered_map<std::string, size_t> token_ids;
  const auto encode_text = [&](std::string_view text) {
    const std::string lower = ConvertToLowerCase(text);
    std::vector<size_t> ids;
    for (const std::string_view token : FindRuns(lower, IsAsciiAlphanumeric))
      ids.push_back(token_ids.emplace(token, token_ids.size()).first->second);
    return ids;
  };
  const std::vector<size_t> target_ids = encode_text(target);
  const std::vector<size_t> output_ids = encode_text(output);
  return ComputeFMeasure(ComputeLcsLength(target_ids, output_ids), std::ssize(target_ids),
                         std::ssize(output_ids));
}

double ComputeRecall(std::span<const std::string> expected_items, std::string_view output) {
  const std::string lower_output = ConvertToLowerCase(output);
  const auto found_count = std::ranges::count_if(expected_items, [&](const std::string& item) {
    return lower_output.contains(ConvertToLowerCase(item));
  });
  return static_cast<double>(found_count) / expected_items.size();
}

bool StartsWithItems(std::span<const std::string> expected_items, std::string_view output) {
  const std::string& example = expected_items.front();
  const bool is_number = std::ranges::all_of(example, IsDigit);
  const auto is_uuid_character = [](char c) { return IsAsciiAlphanumeric(c) || c == '-'; };
  bool (*is_item_character)(char) = is_number ? IsDigit : IsUpper;
  if (example.contains('-')) is_item_character = is_uuid_character;
  std::set<std::string_view> items;
  for (const std::string_view run : FindRuns(output, is_item_character)) {
    if (items.size() < expected_items.size() && (is_number || run.size() == example.size()))
      items.insert(run);
  }
  return items == std::set<std::string_view>(expected_items.begin(), expected_items.end());
}

}  // namespace baton
