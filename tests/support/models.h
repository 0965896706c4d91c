// Small models for tests.
#pragma once

#include <ATen/ATen.h>

#include <memory>
#include <string>
#include <vector>

#include "model/model.h"

namespace baton::test {

inline constexpr int64_t kSegmentLength = 5;
inline constexpr int64_t kVocabSize = 23;

// Returns variants for MakeSmallModel() that together cover every memory, family and tuning kind.
std::vector<std::string> ListModelVariants();

// A variant is a family, a memory and options, joined by "_". The model has three layers and two
// memory tokens, and a Llama has grouped-query attention. An encoder has kVocabSize classes. All
// weights are random, including biases and norm weights. "sink" selects the memory's usual sink,
// "sinks" one of two tokens, and "layers" a memory in the middle layer only. An "xl" has a sink
// only with one of these words.
std::unique_ptr<Model> MakeSmallModel(const std::string& variant, at::Device device = at::kCPU,
                                      at::ScalarType compute_dtype = at::kDouble,
                                      WeightSharding sharding = {});

std::vector<int32_t> MakeRandomTokens(uint64_t seed, int64_t count);

// Returns |actual - expected| / |expected| in the L2 norm.
double ComputeRelativeError(const at::Tensor& actual, const at::Tensor& expected);

}  // namespace baton::test
