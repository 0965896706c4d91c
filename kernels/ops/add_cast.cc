#include "kernels/ops/add_cast.h"

#include <ATen/ATen.h>

#include "base/logging.h"
#include "kernels/raw/add_cast_args.h"
#include "kernels/reference/memory_ops.h"
#include "kernels/runtime/autograd.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/stacked_vectors.h"

namespace baton {
namespace {

// The node's outputs are the sum, then the copy if requested, then the suffix if requested.
struct AddCastBackward {
  int64_t row_count, hidden_size;
  raw::SuffixRows suffix_rows;
  AddCastOptions options;
  at::Device device;
  bool has_sublayer;
  DropoutOptions dropout;
  at::Tensor bias_grad;

  Tensors operator()(const Tensors& /*saved*/, const Tensors& grads) const {
    const auto make_empty = [&](at::ScalarType type) {
      return at::empty({row_count, hidden_size}, at::TensorOptions(device).dtype(type));
    };
    const at::Tensor residual_grad = make_empty(at::kFloat);
    const at::Tensor sublayer_grad = has_sublayer ? make_empty(options.compute_type) : at::Tensor();
    if (row_count == 0) return {residual_grad, sublayer_grad};
    LaunchKernel(device, raw::AddCastBackwardArgs{
                             .row_count = row_count,
                             .hidden_size = hidden_size,
                             .suffix_rows = suffix_rows,
                             .sum_grad = GetData<float>(grads[0]),
                             .type = ToRawType(options.compute_type),
                             .copy_grad = options.copies_all_rows ? GetData(grads[1]) : nullptr,
                             .suffix_grad = suffix_rows.count > 0 ? GetData(grads.back()) : nullptr,
                             .residual_grad = GetData<float>(residual_grad),
                             .dropout = ToRawDropout(dropout),
                             .sublayer_grad = GetData(sublayer_grad),
                             .sublayer_bias_grad = GetData<float>(bias_grad)});
    return {residual_grad, sublayer_grad};
  }
};

raw::SuffixRows RequireSuffixRows(int64_t row_count, const AddCastOptions& options) {
  if (options.suffix_row_count == 0) return {.rows_per_sample = row_count, .count = 0};
  CHECK(options.batch_size > 0 && row_count % options.batch_size == 0 &&
        options.suffix_row_count <= row_count / options.batch_size)
      << "row_count " << row_count << " does not divide into batch_size " << options.batch_size
      << " samples of at least suffix_row_count " << options.suffix_row_count << " rows";
  return {.rows_per_sample = row_count / options.batch_size, .count = options.suffix_row_count};
}

}  // namespace

AddCastResult ApplyAddCast(const at::Tensor& residual, const SublayerOutput& sublayer_output,
                           const AddCastOptions& options) {
  RECORD_USER_SCOPE("add and cast forward");
  const int64_t row_count = residual.size(0);
  const int64_t hidden_size = residual.size(1);
  const raw::SuffixRows suffix_rows = RequireSuffixRows(row_count, options);
  if (ShouldUseReference(residual)) {
    return reference::ApplyAddCast(residual, sublayer_output, options);
  }
  const at::ScalarType type = options.compute_type;
  const bool has_sublayer = sublayer_output.value.defined();
  const Parameter* bias_parameter = has_sublayer ? sublayer_output.bias : nullptr;
  const at::Tensor x = RequireContiguous(residual, at::kFloat, {row_count, hidden_size});
  const at::Tensor sublayer_value = RequireContiguous(sublayer_output.value, type, x.sizes());
  const at::Tensor bias = RequireContiguousVectors(GetMaster(bias_parameter), hidden_size);
  const DropoutOptions dropout =
      has_sublayer ? RequireDropoutSeeds(sublayer_output.dropout, row_count) : DropoutOptions();
  const bool needs_grad = IsGradRequired({x, sublayer_value, bias});

  // An output that needs no new values is an alias with its own autograd edge, so that the backward
  // kernel sums the gradients instead of autograd.
  const at::Tensor sum = has_sublayer ? at::empty(x.sizes(), x.options()) : x.detach();
  const bool needs_cast = options.copies_all_rows && type != at::kFloat;
  Tensors outputs = {sum};
  if (options.copies_all_rows) {
    outputs.push_back(needs_cast ? at::empty(x.sizes(), x.options().dtype(type)) : sum.detach());
  }
  const bool has_suffix = suffix_rows.count > 0;
  if (has_suffix) {
    outputs.push_back(
        at::empty({options.batch_size, suffix_rows.count, hidden_size}, x.options().dtype(type)));
  }
  if (row_count > 0 && (has_sublayer || needs_cast || has_suffix)) {
    LaunchKernel(x.device(), raw::AddCastForwardArgs{
                                 .row_count = row_count,
                                 .hidden_size = hidden_size,
                                 .suffix_rows = suffix_rows,
                                 .residual = GetData<float>(x),
                                 .type = ToRawType(type),
                                 .sublayer_output = GetData(sublayer_value),
                                 .sublayer_bias = GetData<float>(bias),
                                 .sublayer_bias_stride = GetGroupStride(bias),
                                 .rows_per_group = RequireRowGroups(row_count, {bias}, needs_grad),
                                 .dropout = ToRawDropout(dropout),
                                 .sum = has_sublayer ? GetData<float>(sum) : nullptr,
                                 .copy = needs_cast ? GetData(outputs[1]) : nullptr,
                                 .suffix = has_suffix ? GetData(outputs.back()) : nullptr});
  }
  if (needs_grad) {
    const AddCastBackward compute_grads = {.row_count = row_count,
                                           .hidden_size = hidden_size,
                                           .suffix_rows = suffix_rows,
                                           .options = options,
                                           .device = x.device(),
                                           .has_sublayer = has_sublayer,
                                           .dropout = dropout,
                                           .bias_grad = GetGrad(bias_parameter)};
    outputs = AttachBackward(outputs, {.name = "add and cast backward",
                                       .inputs = {x, sublayer_value},
                                       .masters = {bias},
                                       .compute_grads = compute_grads});
  }
  return {.residual = outputs[0],
          .copy = options.copies_all_rows ? outputs[1] : at::Tensor(),
          .suffix = has_suffix ? outputs.back() : at::Tensor()};
}

}  // namespace baton
