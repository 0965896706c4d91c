// Statistics of a quantity over seeds.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

namespace baton {

struct Statistics {
  double mean = NAN;
  double stddev = NAN;  // The sample standard deviation; NaN for a single seed.
  // The 95% confidence interval of the mean; NaN if there is none.
  double low = NAN, high = NAN;
};

// Returns the 97.5% quantile of Student's t-distribution. Requires `degrees_of_freedom` >= 1.
double ComputeStudentQuantile(int64_t degrees_of_freedom);

// The interval is Student's, which needs two values.
Statistics ComputeStatistics(std::span<const double> values);

// The same for fractions of 1 that each average `sample_count` samples (0 if unknown). The interval
// is widened to contain the mean's Wilson interval: seeds that agree, as at 100%, say nothing about
// the samples that were not asked.
Statistics ComputeFractionStatistics(std::span<const double> values, int64_t sample_count);

}  // namespace baton
