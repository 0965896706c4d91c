// Runs training steps on all ranks, on one layout or on every layout, and compares their results.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/mpi.h"
#include "trainer/setup/runtime.h"
#include "trainer/step/executor.h"

namespace baton::test {

inline constexpr int kMaxSegmentCount = 7;

// Returns the shared runtime of `device`, "cpu" or "cuda".
const Runtime& GetRuntime(const std::string& device);

struct LossAndGradients {
  double loss = 0;
  std::map<std::string, at::Tensor> gradients;
  std::map<std::string, double> memory_metrics;  // As from AllReduceMemoryMetrics().
};

// `tolerance` is relative. A gradient whose expected norm is below `min_gradient_norm` may be only
// rounding error, so its tolerance is relative to `min_gradient_norm`.
void ExpectNear(const LossAndGradients& actual, const LossAndGradients& expected, double tolerance,
                double min_gradient_norm = 0);

// A base class, whose members a subclass sets before it runs a step. All methods are collective.
class StepRunner {
 protected:
  // Requires runtime_.
  void SetModel(std::unique_ptr<Model> model);

  LossAndGradients RunStep(const std::vector<Sample>& samples, const ParallelLayout& layout,
                           int bptt = 0, uint64_t dropout_seed = 1) const;

  // Compares `expected` with a step for each pipeline size, schedule and micro-batch size, with and
  // without recomputation. Layouts that give all ranks the same actions and samples run once.
  void ExpectOnEveryLayout(const std::vector<Sample>& samples, int bptt,
                           const LossAndGradients& expected,
                           const std::vector<int>& micro_batch_sizes = {1, 3}) const;

  const World& world_ = GetTestWorld();
  const Runtime* runtime_ = nullptr;
  std::unique_ptr<Model> model_;
  std::optional<Executor> executor_;
  double dropout_ = 0;
  double memory_dropout_ = 0;
  ExecutionPolicy policy_;
  bool should_recompute_layers_ = false;
  // The arguments of ExpectNear() in ExpectOnEveryLayout().
  double tolerance_ = 1e-11;
  double min_gradient_norm_ = 0;

 private:
  std::vector<ParallelLayout> ListLayouts(int bptt,
                                          const std::vector<int>& micro_batch_sizes) const;
  // Returns options with one gradient bucket.
  WorkloadOptions MakeWorkloadOptions(const ParallelLayout& layout, int bptt) const;
  at::Tensor GatherGradient(const Parameter& weight) const;
};

}  // namespace baton::test
