#include "kernels/ops/linear_gemms.h"

#include <utility>

#include "base/logging.h"

namespace baton {
namespace {

enum Fp8CopyIndex { kFp8Values, kFp8Transposed, kFp8Scale };

template <bool kHasTransposed>
void QuantizeWeight(const at::Tensor& weight, std::vector<at::Tensor>& copies) {
  if (copies.empty()) {
    const ScaledMatrix matrix = AllocateFp8Matrix(weight, at::kFloat8_e4m3fn, true, kHasTransposed);
    copies = {matrix.values, matrix.transposed, matrix.scale};
  }
  QuantizeToFp8(weight, {copies[kFp8Values], copies[kFp8Transposed], copies[kFp8Scale]});
}

void PackWeight(const at::Tensor& weight, std::vector<at::Tensor>& copies) {
  copies.resize(1);
  PackGemmOperand(weight, copies[0]);
}

}  // namespace

WeightFormat GetWeightFormat(const Parameter& weight) {
  if (weight.prepared_weights == nullptr) return WeightFormat::kPlain;
  const WeightFormat format = weight.prepared_weights->format();
  if (weight.compute.dim() == 3) {
    CHECK(format != WeightFormat::kFp8)
        << "the stacked weight '" << weight.name << "' does not support fp8";
    return WeightFormat::kPlain;
  }
  // In training, packed copies for both directions would triple a frozen weight's memory.
  if (format == WeightFormat::kPacked && !weight.is_inference_only && !weight.grad.defined())
    return WeightFormat::kPlain;
  const bool is_aligned = weight.compute.size(0) % raw::kFp8Alignment == 0 &&
                          weight.compute.size(1) % raw::kFp8Alignment == 0;
  return format == WeightFormat::kFp8 && !is_aligned ? WeightFormat::kPlain : format;
}

at::Tensor GroupRows(const at::Tensor& x, const at::Tensor& weight) {
  if (weight.dim() == 2) return x;
  const int64_t group_count = weight.size(0);
  CHECK_EQ(x.size(0) % group_count, 0)
      << x.size(0) << " rows do not form " << group_count << " equal groups";
  return x.unflatten(0, {group_count, x.size(0) / group_count});
}

void SubmitWeightGrad(DeferredWeightGrad job, const WeightGradSink* sink) {
  if (job.x.size(0) == 0) return;
  if (sink != nullptr) {
    (*sink)(std::move(job));
  } else {
    RunWeightGrad(job);
  }
}

LinearGemms::LinearGemms(Parameter weight, bool needs_grad)
    : weight_(std::move(weight)), format_(GetWeightFormat(weight_)) {
  CHECK(!needs_grad || weight_.compute.dim() == 2)
      << "the stacked weight '" << weight_.name << "' does not support gradients";
}

ScaledMatrix LinearGemms::PrepareOperand(const at::Tensor& x, at::ScalarType fp8_type,
                                         OperandUses uses) const {
  const bool needs_transposed = uses.for_weight_grad && has_weight_grad();
  if (format_ != WeightFormat::kFp8) {
    // Detached, so that a pending weight gradient does not keep the autograd graph alive.
    return {x, needs_transposed ? x.detach().t() : at::Tensor()};
  }
  ScaledMatrix matrix = AllocateFp8Matrix(x, fp8_type, uses.for_gemm, needs_transposed);
  QuantizeToFp8(x, matrix);
  return matrix;
}

ScaledMatrix LinearGemms::PrepareInput(const at::Tensor& x, OperandUses uses) const {
  return PrepareOperand(x, at::kFloat8_e4m3fn, uses);
}

ScaledMatrix LinearGemms::PrepareOutputGrad(const at::Tensor& out_grad,
                                            bool needs_input_grad) const {
  return PrepareOperand(out_grad, at::kFloat8_e5m2,
                        {.for_gemm = needs_input_grad, .for_weight_grad = true});
}

const std::vector<at::Tensor>& LinearGemms::GetCopies(
    const at::Tensor& source, PreparedWeightCache::PrepareFunction prepare) const {
  return weight_.prepared_weights->GetCopies(source, has_weight_grad(), prepare);
}

at::Tensor LinearGemms::ComputeOutput(const ScaledMatrix& x, const Parameter* bias,
                                      const EpilogueOptions& epilogue) const {
  GemmOptions options = {.bias = bias != nullptr ? bias->compute : at::Tensor()};
  at::Tensor b = weight_.compute.transpose(-2, -1);
  if (b.dim() == 3) {
    return ComputeGemmWithOptions(GroupRows(x.values, b), b, options, epilogue).flatten(0, 1);
  }
  if (format_ == WeightFormat::kPacked) options.packed_b = GetCopies(b, PackWeight)[0];
  if (format_ == WeightFormat::kFp8) {
    const auto& copies = GetCopies(
        weight_.compute, weight_.is_inference_only ? QuantizeWeight<false> : QuantizeWeight<true>);
    b = copies[kFp8Values].t();
    options.a_scale = x.scale;
    options.b_scale = copies[kFp8Scale];
  }
  return ComputeGemmWithOptions(x.values, b, options, epilogue);
}

at::Tensor LinearGemms::ComputeInputGrad(const ScaledMatrix& out_grad,
                                         const EpilogueOptions& epilogue) const {
  GemmOptions options;
  at::Tensor b = weight_.compute;
  if (format_ == WeightFormat::kPacked) options.packed_b = GetCopies(b, PackWeight)[0];
  if (format_ == WeightFormat::kFp8) {
    const auto& copies = GetCopies(weight_.compute, QuantizeWeight<true>);
    b = copies[kFp8Transposed].t();
    options.a_scale = out_grad.scale;
    options.b_scale = copies[kFp8Scale];
  }
  return ComputeGemmWithOptions(out_grad.values, b, options, epilogue);
}

void LinearGemms::AccumulateWeightGrad(const ScaledMatrix& out_grad, const ScaledMatrix& x,
                                       const WeightGradSink* sink) const {
  if (!has_weight_grad()) return;
  SubmitWeightGrad({.grad_buffer = weight_.grad,
                    .out_grad = out_grad.transposed.t(),
                    .x = x.transposed.t(),
                    .out_grad_scale = out_grad.scale,
                    .x_scale = x.scale},
                   sink);
}

}  // namespace baton
