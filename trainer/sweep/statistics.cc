#include "trainer/sweep/statistics.h"

#include <algorithm>
#include <functional>
#include <numbers>
#include <numeric>

#include "trainer/eval/sample_result.h"

namespace baton {
namespace {

// Returns P(|T| < sqrt(degrees_of_freedom) * tan(angle)) for Student's T, by the finite series of
// Abramowitz and Stegun 26.7.3 and 26.7.4.
double ComputeStudentProbability(int64_t degrees_of_freedom, double angle) {
  const bool is_odd = degrees_of_freedom % 2 == 1;
  double sum = 0, term = is_odd ? std::cos(angle) : 1;
  for (int64_t power = is_odd ? 1 : 0; power <= degrees_of_freedom - 2; power += 2) {
    sum += term;
    term *= std::cos(angle) * std::cos(angle) * (power + 1) / (power + 2);
  }
  return is_odd ? 2 / std::numbers::pi * (angle + std::sin(angle) * sum) : std::sin(angle) * sum;
}

}  // namespace

double ComputeStudentQuantile(int64_t degrees_of_freedom) {
  double low = 0, high = std::numbers::pi / 2;
  while (high - low > 1e-12) {
    const double angle = std::midpoint(low, high);
    (ComputeStudentProbability(degrees_of_freedom, angle) < 0.95 ? low : high) = angle;
  }
  return std::sqrt(degrees_of_freedom) * std::tan(low);
}

Statistics ComputeStatistics(std::span<const double> values) {
  const int64_t count = std::ssize(values);
  const double mean = std::ranges::fold_left(values, 0.0, std::plus()) / count;
  if (count < 2) return {mean};
  double squared_error_sum = 0;
  for (const double value : values) squared_error_sum += (value - mean) * (value - mean);
  const double stddev = std::sqrt(squared_error_sum / (count - 1));
  const double half_width = ComputeStudentQuantile(count - 1) * stddev / std::sqrt(count);
  return {mean, stddev, mean - half_width, mean + half_width};
}

Statistics ComputeFractionStatistics(std::span<const double> values, int64_t sample_count) {
  Statistics statistics = ComputeStatistics(values);
  if (sample_count > 0) {
    const auto [low, high] = ComputeWilsonInterval(statistics.mean * sample_count, sample_count);
    statistics.low = std::fmin(statistics.low, low);
    statistics.high = std::fmax(statistics.high, high);
  }
  // std::clamp keeps a NaN.
  statistics.low = std::clamp(statistics.low, 0.0, 1.0);
  statistics.high = std::clamp(statistics.high, 0.0, 1.0);
  return statistics;
}

}  // namespace baton
