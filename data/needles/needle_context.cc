#include "data/needles/needle_context.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <ranges>
#include <span>

#include "data/stratified_index.h"

namespace baton {
namespace {

constexpr int64_t kDepthBucketCount = 5;

struct PlacedFact {
  double depth;  // As a fraction of the range that receives the facts.
  std::span<const int32_t> tokens;
  bool is_deciding;
};

// Returns all facts in order of depth.
std::vector<PlacedFact> DrawFactDepths(const NeedleFacts& facts, double deciding_depth, Rng& rng) {
  std::vector<PlacedFact> placed_facts;
  for (const auto& chain : facts.chains) {
    const bool is_queried = placed_facts.empty();
    std::vector<double> depths(chain.size(), is_queried ? deciding_depth : rng.NextDouble());
    for (double& depth : depths | std::views::drop(1)) depth *= rng.NextDouble();
    std::ranges::sort(depths);
    for (size_t i = 0; i < chain.size(); ++i)
      placed_facts.push_back({depths[i], chain[i], is_queried && i + 1 == chain.size()});
  }
  std::ranges::stable_sort(placed_facts, {}, &PlacedFact::depth);
  return placed_facts;
}

// Returns fraction * token_count, rounded toward the middle of its fifth so that it stays there.
int64_t RoundWithinBucket(double fraction, int64_t token_count) {
  const double offset = fraction * token_count;
  const bool is_in_upper_half = std::fmod(fraction * kDepthBucketCount, 1.0) >= 0.5;
  return std::llround(is_in_upper_half ? std::floor(offset) : std::ceil(offset));
}

// Returns the first unit boundary at or after `offset`.
int64_t FindNextBoundary(const Haystack& haystack, int64_t offset) {
  const TokenRange unit = haystack.FindUnit(offset);
  return unit.begin == offset ? offset : unit.end;
}

}  // namespace

int64_t NeedleFacts::CountTokens() const {
  int64_t token_count = std::ssize(header);
  for (const std::vector<int32_t>& fact : chains | std::views::join)
    token_count += std::ssize(fact);
  return token_count;
}

double GetStratifiedDepth(int64_t index) {
  const int64_t round = index / kDepthBucketCount;
  const double offset = std::fmod(0.5 + round * std::numbers::phi, 1.0);
  return (GetStratifiedIndex(kDepthBucketCount, index) + offset) / kDepthBucketCount;
}

NeedleContext BuildNeedleContext(const NeedleFacts& facts, const HaystackSlice& slice,
                                 FractionRange fact_range, std::optional<double> depth, Rng& rng) {
  const Haystack& haystack = *slice.haystack;
  const auto to_offset = [&](double fraction, int64_t token_count) {
    return std::llround(std::lerp(fact_range.begin, fact_range.end, fraction) * token_count);
  };
  const std::vector<PlacedFact> placed_facts =
      DrawFactDepths(facts, depth ? *depth : rng.NextDouble(), rng);
  const auto deciding_fact = std::ranges::find_if(placed_facts, &PlacedFact::is_deciding);

  // The number of haystack tokens before the deciding fact.
  int64_t deciding_offset = to_offset(deciding_fact->depth, slice.token_count);
  if (depth) {
    deciding_offset = RoundWithinBucket(std::lerp(fact_range.begin, fact_range.end, *depth),
                                        facts.CountTokens() + slice.token_count);
    deciding_offset -= std::ssize(facts.header);
    for (const PlacedFact& fact : std::span(placed_facts.begin(), deciding_fact))
      deciding_offset -= std::ssize(fact.tokens);
    deciding_offset = std::clamp<int64_t>(deciding_offset, to_offset(0, slice.token_count),
                                          to_offset(1, slice.token_count));
  }
  const int64_t boundary = FindNextBoundary(haystack, slice.min_offset + deciding_offset);
  const int64_t begin = boundary - deciding_offset;

  Sample sample(slice.haystack);
  sample.Append(facts.header);
  int64_t read_offset = begin;
  for (const PlacedFact& fact : placed_facts) {
    // Another fact moves to the adjacent boundary on the deciding fact's side, so it stays in
    // range.
    const int64_t offset = begin + to_offset(fact.depth, slice.token_count);
    int64_t fact_offset = boundary;
    if (&fact < &*deciding_fact) {
      fact_offset = std::min(FindNextBoundary(haystack, offset), boundary);
    } else if (!fact.is_deciding) {
      fact_offset = std::max(haystack.FindUnit(offset).begin, boundary);
    }
    sample.AppendSourceRange(read_offset, fact_offset - read_offset);
    sample.AppendFact(fact.tokens);
    read_offset = fact_offset;
  }
  sample.AppendSourceRange(read_offset, begin + slice.token_count - read_offset);
  return {std::move(sample), deciding_fact - placed_facts.begin()};
}

}  // namespace baton
