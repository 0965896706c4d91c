#include "data/tasks/symbol_problems.h"

#include <algorithm>
#include <array>
#include <format>
#include <map>
#include <numeric>
#include <set>

#include "base/error.h"

namespace baton {
namespace {

constexpr int64_t kLetterCount = 26;

std::string DrawDigits(int64_t count, Rng& rng) {
  std::string digits(count, '0');
  for (char& digit : digits) digit = static_cast<char>('0' + rng.NextIndex(10));
  return digits;
}

Problem MakeCopyProblem(int64_t size, DatasetMode /*mode*/, Rng& rng) {
  const std::string digits = DrawDigits(size, rng);
  return {digits, "", digits + digits};
}

Problem MakeReverseProblem(int64_t size, DatasetMode /*mode*/, Rng& rng) {
  const std::string digits = DrawDigits(size, rng);
  return {digits, "", {digits.rbegin(), digits.rend()}};
}

Problem MakeRetrievalProblem(int64_t size, DatasetMode /*mode*/, Rng& rng) {
  std::string letters(kLetterCount, 'a');
  std::iota(letters.begin(), letters.end(), 'a');
  const std::string digits = DrawDigits(size, rng);
  std::string pairs;
  for (int64_t i = 0; i < size; ++i) {
    std::swap(letters[i], letters[rng.NextInt(i, kLetterCount - 1)]);
    pairs += {letters[i], digits[i]};
  }
  const int64_t query_index = rng.NextIndex(size);
  return {pairs, letters.substr(query_index, 1), digits.substr(query_index, 1)};
}

// There are few enough equations to memorize, so a hash assigns each monic equation
// x^2 + b x + c = 0 to one DatasetMode.
Problem MakeQuadraticProblem(int64_t /*size*/, DatasetMode mode, Rng& rng) {
  const bool is_solvable = rng.NextIndex(5) > 0;
  while (true) {
    const auto [low, high] = std::minmax({rng.NextInt(-100, 100), rng.NextInt(-100, 100)});
    const int64_t b = -(low + high);
    const int64_t c = is_solvable ? low * high : b * b / 4 + rng.NextInt(1, 1000);
    const uint64_t bucket = DeriveSeed(b, c) % 10;
    if (mode != (bucket == 0   ? DatasetMode::kTest
                 : bucket == 1 ? DatasetMode::kHeldOut
                               : DatasetMode::kTraining))
      continue;
    const int64_t magnitude = rng.NextInt(1, 10);
    const int64_t a = rng.NextIndex(2) == 0 ? magnitude : -magnitude;
    std::array<std::string, 5> steps = {
        std::format("x^2{:+}*x{:+}=0", b, c),
        std::format("D={}^2{:+}*{}={}", std::abs(b), c < 0 ? 4 : -4, std::abs(c), b * b - 4 * c)};
    steps[1] += is_solvable ? std::format("={}^2", high - low) : "<0";
    steps[4] = "none";
    if (is_solvable) {
      steps[2] = std::format("x=({}-{})/2={}", -b, high - low, low);
      steps[3] = std::format("x=({}+{})/2={}", -b, high - low, high);
      steps[4] = std::format("{},{}", low, high);
    }
    Problem problem{std::format("{:_<{}}", std::format("{}*x^2{:+}*x{:+}=0", a, a * b, a * c),
                                kEquationFieldWidth)};
    for (const std::string& step : steps)
      problem.answer += std::format("{:_<{}}", step, kEquationFieldWidth);
    return problem;
  }
}

// Returns the number of strings of `digit_count` hexadecimal digits.
int64_t CountHexStrings(int64_t digit_count) { return int64_t{1} << (4 * digit_count); }

std::string DrawHexString(int64_t digit_count, Rng& rng) {
  return std::format("{:0{}x}", rng.NextIndex(CountHexStrings(digit_count)), digit_count);
}

// Requires count <= CountHexStrings(key_length).
std::vector<std::string> DrawDistinctKeys(int64_t count, int64_t key_length, Rng& rng) {
  std::vector<std::string> keys;
  for (std::set<std::string> drawn_keys; std::ssize(keys) < count;) {
    std::string key = DrawHexString(key_length, rng);
    if (drawn_keys.insert(key).second) keys.push_back(std::move(key));
  }
  return keys;
}

// Among all keys of several symbols a repetition would be rare, so the keys are drawn from a
// subset. It has at most half as many keys as there are pairs, rounded up, and at most the
// paper's 16.
std::vector<std::string> DrawRepeatedKeys(int64_t count, int64_t key_length, Rng& rng) {
  const std::vector<std::string> subset =
      DrawDistinctKeys(std::min(CeilDivide(count, 2), CountHexStrings(1)), key_length, rng);
  std::vector<std::string> keys(count);
  for (std::string& key : keys) key = subset[rng.NextIndex(std::ssize(subset))];
  return keys;
}

// Gives each of `keys` a random value. Every distinct key is equally likely to be queried.
Problem MakePairProblem(const std::vector<std::string>& keys, int64_t value_length, Rng& rng) {
  std::string context;
  std::map<std::string_view, std::string> latest_values;
  for (const std::string& key : keys) {
    latest_values[key] = DrawHexString(value_length, rng);
    context += std::format("{}:{},", key, latest_values[key]);
  }
  const auto& [key, value] =
      *std::next(latest_values.begin(), rng.NextIndex(std::ssize(latest_values)));
  return {context, std::format("{}:", key), value};
}

}  // namespace

SymbolTaskSpec GetSymbolTaskSpec(const std::string& name, const DataOptions& options) {
  if (name == "copy" || name == "reverse") {
    const bool is_copy = name == "copy";
    return {.make_problem = is_copy ? MakeCopyProblem : MakeReverseProblem,
            .length_per_unit = 1,
            .input_tokens_per_unit = is_copy ? 3 : 2,
            .extra_input_tokens = 0,
            .default_size = options.max_symbols,
            .max_size = kMaxProblemSize};
  }
  if (name == "retrieval") {
    if (options.max_pairs > kLetterCount) {
      throw UserError(
          "data.pairs is {}, but retrieval has only {} distinct keys; the task remember has more",
          options.max_pairs, kLetterCount);
    }
    return {.make_problem = MakeRetrievalProblem,
            .length_per_unit = 2,
            .input_tokens_per_unit = 2,
            .extra_input_tokens = 2,
            .default_size = options.max_pairs,
            .max_size = kLetterCount};
  }
  return {.make_problem = MakeQuadraticProblem,
          .length_per_unit = kEquationFieldWidth,
          .input_tokens_per_unit = 6 * kEquationFieldWidth,
          .extra_input_tokens = 0,
          .default_size = 1,
          .max_size = 1};
}

SymbolTaskSpec GetPairTaskSpec(const std::string& name, const DataOptions& options,
                               std::span<const int64_t> eval_lengths) {
  const bool has_distinct_keys = name == "remember";
  const int64_t key_count = CountHexStrings(options.key_length);
  const auto check_pair_count = [&](std::string_view source, int64_t pair_count) {
    if (!has_distinct_keys || pair_count <= key_count) return;
    throw UserError(
        "remember needs {} distinct keys for {}, but data.key_symbols = {} gives only {}",
        pair_count, source, options.key_length, key_count);
  };
  check_pair_count("data.pairs", options.max_pairs);
  for (const int64_t length : eval_lengths) check_pair_count("an evaluation length", length);
  const auto draw_keys = has_distinct_keys ? DrawDistinctKeys : DrawRepeatedKeys;
  return {.make_problem =
              [draw_keys, options](int64_t size, DatasetMode /*mode*/, Rng& rng) {
                return MakePairProblem(draw_keys(size, options.key_length, rng),
                                       options.value_length, rng);
              },
          .length_per_unit = 1,
          .input_tokens_per_unit = CountTokensPerPair(options),
          // "KEY:", GEN, and the value without its last symbol.
          .extra_input_tokens = CountTokensPerPair(options) - 1,
          .default_size = options.max_pairs,
          .max_size = has_distinct_keys ? std::min(key_count, kMaxProblemSize) : kMaxProblemSize};
}

}  // namespace baton
