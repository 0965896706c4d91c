// Tests a memory without a reference implementation, in one line:
//
//   BATON_TEST_MEMORY(GatedRmt, "model.memory.kind=gated_rmt");
//
// The arguments after the name are config overrides. They apply to a Llama of 3 layers and width
// 32, with segments of 5 tokens and 2 memory tokens, in fp64. All weights are random, including
// those that start at zero.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "model/model.h"
#include "trainer/config/config.h"

namespace baton::test {

// A small decoder with random weights.
class MemoryTestModel {
 public:
  // Throws a UserError if `overrides` are invalid.
  explicit MemoryTestModel(const std::vector<std::string>& overrides);

  const Config& config() const { return config_; }
  const ModelSpec& spec() const { return spec_; }
  // Every call gives the same weights.
  std::unique_ptr<Model> MakeModel(at::Device device = at::kCPU,
                                   WeightSharding sharding = {}) const;

 private:
  Config config_;
  ModelSpec spec_;
};

// Each check reports GoogleTest failures. The first three skip on more than one rank.

// The gradient of the objective, including the memory's loss, equals central finite differences
// along random directions, for every weight of the memory and some of the backbone. State tensors
// without a gradient keep their unperturbed values.
void CheckGradient(const MemoryTestModel& test_model);
// A token changes no logits at earlier tokens. A sample's logits, memory loss and metrics don't
// depend on the other samples of its batch, nor on its padding.
void CheckCausality(const MemoryTestModel& test_model);
// Greedy decoding across segment boundaries yields the argmax of the full forward pass.
void CheckDecoding(const MemoryTestModel& test_model);
// The executor's loss, metrics and gradients equal those of one autograd graph, on every layout of
// the world's ranks: also with truncated BPTT, a cell for each layer and offloading, and with CUDA
// graphs (on one rank) or sharded weights (on several). One rank also uses a GPU if it has one.
void CheckEveryLayout(const MemoryTestModel& test_model);

}  // namespace baton::test

#define BATON_TEST_MEMORY_CHECK(name, check, ...)                               \
  TEST(name##Memory, check) {                                                   \
    ::baton::test::Check##check(                                                \
        ::baton::test::MemoryTestModel(std::vector<std::string>{__VA_ARGS__})); \
  }

// Defines the tests <name>Memory.Gradient, .Causality, .Decoding and .EveryLayout.
#define BATON_TEST_MEMORY(name, ...)                      \
  BATON_TEST_MEMORY_CHECK(name, Gradient, __VA_ARGS__)    \
  BATON_TEST_MEMORY_CHECK(name, Causality, __VA_ARGS__)   \
  BATON_TEST_MEMORY_CHECK(name, Decoding, __VA_ARGS__)    \
  BATON_TEST_MEMORY_CHECK(name, EveryLayout, __VA_ARGS__) \
  static_assert(true)
