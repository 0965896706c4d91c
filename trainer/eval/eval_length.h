// The context lengths at which a model is evaluated, and the sample count at each.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/length.h"

namespace baton {

inline constexpr int64_t kDefaultSampleCount = 100;

struct EvalLength {
  SampleLength length;
  int64_t sample_count = 0;

  bool operator==(const EvalLength&) const = default;
};

// Parses a list such as "4k,16seg,1M:20". A length without ":COUNT" gets `default_sample_count`.
// Repeated lengths are merged; UserError is thrown if their counts differ.
std::vector<EvalLength> ParseEvalLengths(std::string_view text,
                                         int64_t default_sample_count = kDefaultSampleCount);

// Returns how many samples of `task` to evaluate at `length`, given that `fitting_count` distinct
// ones exist. Texts, records and stories without noise are never repeated: identical samples would
// only narrow the confidence interval.
int64_t ChooseSampleCount(const std::string& task, int64_t length, int64_t requested_count,
                          int64_t fitting_count);

}  // namespace baton
