// The synthetic tasks of Bulatov et al. (2022), and the pair tasks of Rodkin et al. (2024).
// Examples, as context | question | answer:
//
//   copy       314                |      | 314314
//   reverse    314                |      | 413
//   retrieval  k3b1x4             | b    | 1
//   quadratic  an equation        |      | four solution steps and the roots, each padded with '_'
//   remember   3fa:7,09c:e,b41:2, | 09c: | e
//   rewrite    3fa:7,09c:e,3fa:2, | 3fa: | 2
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "data/tasks/task.h"

namespace baton {

inline constexpr int64_t kMaxProblemSize = 1'000'000;

struct Problem {
  std::string context, question, answer;
};

// A problem's size is its number of units: digits, key-value pairs or equations.
struct SymbolTaskSpec {
  std::function<Problem(int64_t size, DatasetMode mode, Rng& rng)> make_problem;
  int64_t length_per_unit;  // An evaluation length selects the size length / length_per_unit.
  // The model's input has size * input_tokens_per_unit + extra_input_tokens tokens.
  int64_t input_tokens_per_unit;
  int64_t extra_input_tokens;
  int64_t default_size;  // The size at length 0, and the maximum in training.
  int64_t max_size;      // The maximum in evaluation.
};

// Returns the spec of a task that is not a pair task. Throws a UserError if `retrieval` has too few
// letters for options.max_pairs.
SymbolTaskSpec GetSymbolTaskSpec(const std::string& name, const DataOptions& options);

// Returns the spec of a pair task. Throws a UserError if `remember` has too few distinct keys for
// options.max_pairs or for one of `eval_lengths`.
SymbolTaskSpec GetPairTaskSpec(const std::string& name, const DataOptions& options,
                               std::span<const int64_t> eval_lengths);

}  // namespace baton
