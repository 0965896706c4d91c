// Runs a test body on every device, type and instruction set, and compares it with the same body in
// fp64 on the CPU.
#pragma once

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "kernels/runtime/dropout.h"
#include "kernels/runtime/parameters.h"

namespace baton::test {

struct KernelBackend {
  at::DeviceType device;
  at::ScalarType type;
  int64_t simd_target = 0;  // The best Highway target allowed; 0 allows all.
};

// The state of one run of a test body: the reference run or the tested run. Both draw the same
// random values, rounded so that the tested type represents them exactly.
class KernelRun {
 public:
  KernelRun(const std::vector<ParameterSpec>& specs, const KernelBackend& backend,
            bool is_reference);

  bool is_reference() const { return is_reference_; }
  at::Device device() const { return device_; }
  at::ScalarType type() const { return type_; }
  at::ScalarType master_type() const { return GetMasterType(type_); }
  // The parameters and their initial gradients are drawn from the standard normal distribution.
  const ParameterStore& store() const { return store_; }
  const Parameter& operator[](std::string_view name) const { return *store_.FindParameter(name); }

  // Returns normally distributed values with standard deviation `scale`.
  at::Tensor MakeNormal(at::IntArrayRef sizes, at::ScalarType type, double scale = 1);
  // Like MakeNormal(), but the tensor's gradient is compared too. Every second input is a
  // non-contiguous view.
  at::Tensor MakeInput(int64_t row_count, int64_t column_count, at::ScalarType type,
                       double scale = 1);
  // Returns int64 [count], uniform on [0, upper_bound).
  at::Tensor MakeIndices(int64_t count, int64_t upper_bound);
  DropoutOptions MakeDropout(double dropout_probability, int64_t row_count);

  // Backpropagates random gradients from those `outputs` that require a gradient.
  void RunBackward(const std::vector<at::Tensor>& outputs);
  const std::vector<at::Tensor>& inputs() const { return inputs_; }

 private:
  bool is_reference_;
  at::Device device_;
  at::ScalarType tested_type_, type_;
  at::Generator generator_;
  ParameterStore store_;
  std::vector<at::Tensor> inputs_;
};

// Returns the relative error allowed for a result of `type`: 2 epsilons of `type`, plus 64 epsilons
// of the arithmetic's type for sums and exponentials.
double GetTolerance(at::ScalarType type);

// Succeeds if |actual - expected| <= tolerance * (|expected| + RMS(expected)) for every element.
::testing::AssertionResult IsClose(const at::Tensor& actual, const at::Tensor& expected,
                                   double tolerance);

class KernelTest : public ::testing::TestWithParam<KernelBackend> {
 protected:
  using Body = std::function<std::vector<at::Tensor>(KernelRun&)>;

  void SetUp() override;
  void TearDown() override;

  KernelRun MakeTestedRun(const std::vector<ParameterSpec>& specs) const {
    return {specs, GetParam(), false};
  }

  // Compares the outputs of `body`, the input gradients and the parameter gradients with the
  // reference run. On the CPU, a second run must also be bitwise identical.
  void ExpectMatchesReference(const std::vector<ParameterSpec>& specs, const Body& body) const;
};

}  // namespace baton::test
