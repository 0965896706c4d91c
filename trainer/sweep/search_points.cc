#include "trainer/sweep/search_points.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "base/strings.h"

namespace baton {
namespace {

constexpr size_t kMaxTrials = 2000;

// Maps `quantile` in [0, 1) to a number in the range of `axis`.
double ComputeInverseCdf(const SweepAxis& axis, double quantile) {
  switch (axis.distribution) {
    case Distribution::kUniform:
      return std::lerp(axis.low, axis.high, quantile);
    case Distribution::kLogUniform:
      return axis.low * std::pow(axis.high / axis.low, quantile);
    case Distribution::kUniformInteger:
      return std::floor(axis.low + quantile * (axis.high + 1 - axis.low));
  }
  std::unreachable();
}

// Returns the value of `axis` at point `draw_index` of a random search.
AxisValue SampleAxisValue(const SweepAxis& axis, int64_t draw_index) {
  // The seed depends on nothing else, so adding draws or axes leaves the existing values unchanged.
  Rng rng(DeriveSeed(HashText(axis.name), draw_index));
  if (!axis.values.empty()) return axis.values[rng.NextIndex(std::ssize(axis.values))];
  const double sampled = ComputeInverseCdf(axis, rng.NextDouble());
  // Round to 3 significant digits, or more if the range is narrow relative to its magnitude.
  const double magnitude_over_width =
      std::clamp(std::abs(axis.high) / (axis.high - axis.low + 1e-300), 1.0, 1e9);
  const int64_t digit_count = axis.distribution == Distribution::kUniformInteger
                                  ? 10
                                  : 3 + std::lround(std::log10(magnitude_over_width));
  const double rounded = std::stod(std::format("{:.{}g}", sampled, digit_count));
  const std::string value = FormatValue(std::clamp(rounded, axis.low, axis.high));
  return {value, {axis.name + "=" + value}};
}

}  // namespace

std::vector<SearchPoint> ListSearchPoints(const SweepSpec& spec) {
  const bool is_random = spec.draw_count > 0;
  double point_count = is_random ? spec.draw_count : 1;  // A double, so it cannot overflow.
  for (const SweepAxis& axis : spec.axes) point_count *= is_random ? 1 : axis.values.size();
  if (point_count * std::max<size_t>(spec.seeds.size(), 1) > kMaxTrials)
    throw UserError("the sweep has more than the limit of {} trials", kMaxTrials);
  std::vector<SearchPoint> points(static_cast<size_t>(point_count));
  for (int64_t point_index = 0; SearchPoint& point : points) {
    int64_t stride = std::ssize(points);
    for (const SweepAxis& axis : spec.axes) {
      if (is_random) {
        point.push_back(SampleAxisValue(axis, point_index));
      } else {
        stride /= std::ssize(axis.values);
        point.push_back(axis.values[point_index / stride % axis.values.size()]);
      }
    }
    ++point_index;
  }
  return points;
}

}  // namespace baton
