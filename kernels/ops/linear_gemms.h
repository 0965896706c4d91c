// The three GEMMs of a linear layer in its WeightFormat, for the ops that contain such a layer.
// Nothing here is recorded by autograd.
//
// In fp8, weights and inputs are e4m3. Gradients are e5m2: its range is 2^32, against e4m3's 2^18,
// and one scale must cover both the few rows that have a loss and the far smaller gradients of the
// rest. A layer stays in bf16 unless kFp8Alignment divides both of its feature counts.
#pragma once

#include "kernels/ops/fp8.h"
#include "kernels/ops/gemm.h"
#include "kernels/ops/weight_grad.h"
#include "kernels/runtime/parameters.h"

namespace baton {

// Returns the format in which the GEMMs of `weight` run.
WeightFormat GetWeightFormat(const Parameter& weight);

// If `weight` is a stack of G matrices, returns a view of the rows of `x` as [G, row_count / G,
// column_count]. Otherwise returns `x`.
at::Tensor GroupRows(const at::Tensor& x, const at::Tensor& weight);

// Passes `job` to `sink`, or runs it if `sink` is null. A job without rows is dropped.
void SubmitWeightGrad(DeferredWeightGrad job, const WeightGradSink* sink);

class LinearGemms {
 public:
  // The GEMMs that will read an operand.
  struct OperandUses {
    bool for_gemm = false;         // ComputeOutput() or ComputeInputGrad(), which read `values`.
    bool for_weight_grad = false;  // Reads `transposed`. Ignored if the weight has no gradient.
  };

  // `weight` is [out_features, in_features], or stacked if !needs_grad.
  LinearGemms(Parameter weight, bool needs_grad);

  // These quantize an operand in fp8, and otherwise return views of it.
  ScaledMatrix PrepareInput(const at::Tensor& x, OperandUses uses) const;
  ScaledMatrix PrepareOutputGrad(const at::Tensor& out_grad, bool needs_input_grad) const;

  // Returns epilogue(x @ weight^T + bias). `bias` may be null.
  at::Tensor ComputeOutput(const ScaledMatrix& x, const Parameter* bias,
                           const EpilogueOptions& epilogue = {}) const;
  // Returns epilogue(out_grad @ weight).
  at::Tensor ComputeInputGrad(const ScaledMatrix& out_grad,
                              const EpilogueOptions& epilogue = {}) const;
  // Adds out_grad^T @ x to the weight's gradient, if it has one; or passes that job to `sink`, if
  // that is not null.
  void AccumulateWeightGrad(const ScaledMatrix& out_grad, const ScaledMatrix& x,
                            const WeightGradSink* sink) const;

  bool has_weight_grad() const { return weight_.grad.defined(); }

 private:
  ScaledMatrix PrepareOperand(const at::Tensor& x, at::ScalarType fp8_type, OperandUses uses) const;
  const std::vector<at::Tensor>& GetCopies(const at::Tensor& source,
                                           PreparedWeightCache::PrepareFunction prepare) const;

  Parameter weight_;
  WeightFormat format_;
};

}  // namespace baton
