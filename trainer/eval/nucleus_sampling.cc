#include "trainer/eval/nucleus_sampling.h"

#include <vector>

namespace baton {

// Rejection sampling, which needs no sort. A token is in the nucleus if the tokens that are more
// probable have less than `top_p` of the weight. Otherwise the nucleus is among those tokens, so
// the next draw is from them alone.
int32_t SampleNucleus(std::span<const double> weights, double top_p, Rng& rng) {
  std::vector<int32_t> candidates;
  candidates.reserve(weights.size());
  double candidate_weight = 0;
  for (int32_t id = 0; id < std::ssize(weights); ++id) {
    if (weights[id] > 0) candidates.push_back(id);
    candidate_weight += weights[id];
  }
  const double nucleus_weight = top_p * candidate_weight;
  while (true) {
    double remaining_weight = rng.NextDouble() * candidate_weight;
    size_t index = 0;
    for (; index + 1 < candidates.size(); ++index) {
      remaining_weight -= weights[candidates[index]];
      if (remaining_weight < 0) break;
    }
    const int32_t token = candidates[index];
    if (top_p == 1) return token;
    std::erase_if(candidates, [&](int32_t id) {
      return weights[id] < weights[token] || (weights[id] == weights[token] && id >= token);
    });
    candidate_weight = 0;
    for (const int32_t id : candidates) candidate_weight += weights[id];
    if (candidate_weight < nucleus_weight) return token;
  }
}

}  // namespace baton
