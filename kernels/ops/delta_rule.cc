// Within a chunk that starts from the state S, let D[i, j] be the decay from row j to row i, and
// d[i] that from the chunk's start to row i. The rows' updates u_t = beta_t (v_t - S_t^T k_t) then
// solve a triangular system (the UT transform), where * is element-wise:
//
//   T = (I + strictly_lower(diag(beta) K K^T))^-1 * D  diag(beta)
//   U = T V - T diag(d) K S
//   output = diag(d) Q S + lower(Q K^T * D) U
//   next S = d[last] S + K^T diag(D[last, :]) U
//
// Only U and S are computed chunk by chunk. The rest is batched over all chunks.
#include "kernels/ops/delta_rule.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/logging.h"
#include "kernels/runtime/autograd.h"

namespace baton {
namespace {

// Returns (I + strictly_lower(matrices))^-1 for `matrices` [count, size, size].
//
// Each iteration merges pairs of inverted diagonal blocks: T -= T B T, where B has the blocks below
// them. So every intermediate value is an element of the result. The product (I - A)(I + A^2)...
// takes as many GEMMs, but with repeated keys its terms reach 1e17 at size 64 before they cancel.
at::Tensor InvertUnitLowerTriangular(const at::Tensor& matrices) {
  const int64_t size = matrices.size(1);
  const at::Tensor indices = at::arange(size, matrices.options().dtype(at::kLong));
  // An element belongs to B for the block size that is the highest bit of this.
  const at::Tensor index_xor = indices.unsqueeze(1).bitwise_xor(indices).tril();
  const auto select_blocks = [&](int64_t block_size) {
    return matrices.detach() * (at::floor_divide(index_xor, block_size) == 1).to(matrices.dtype());
  };
  at::Tensor inverse = at::eye(size, matrices.options()) - select_blocks(1);
  for (int64_t block_size = 2; block_size < size; block_size *= 2)
    inverse = at::baddbmm(inverse, inverse.bmm(select_blocks(block_size)), inverse, 1, -1);
  if (!IsGradRequired({matrices})) return inverse;

  auto compute_grads = [](const Tensors& saved, const Tensors& grads) {
    return Tensors{saved[0].mT().bmm(grads[0]).bmm(saved[0].mT()).tril_(-1).neg_()};
  };
  return AttachBackward({inverse}, {.name = "delta rule inverse backward",
                                    .inputs = {matrices},
                                    .saved = {inverse.detach()},
                                    .compute_grads = compute_grads})[0];
}

// Converts [batch_size, row_count, kv_head_count, ...] to [chunk_count * batch_size *
// kv_head_count, chunk_size, the other elements]. Rows of zeros, which leave the state as it is,
// fill the last chunk.
at::Tensor SplitIntoChunks(const at::Tensor& x, int64_t chunk_size) {
  at::Tensor rows = x.reshape({x.size(0), x.size(1), x.size(2), -1});
  if (const int64_t remainder = x.size(1) % chunk_size; remainder > 0)
    rows = at::constant_pad_nd(rows, {0, 0, 0, 0, 0, chunk_size - remainder});
  return rows.unflatten(1, {-1, chunk_size}).permute({1, 0, 3, 2, 4}).contiguous().flatten(0, 2);
}

// Returns D, [count, size, size], for `log_decay` [count, size, 1]. It is 1 above the diagonal.
// Each exponent is summed by itself: a difference of cumulative sums would lose the precision of
// weak decays that follow a strong one.
at::Tensor ComputePairwiseDecay(const at::Tensor& log_decay) {
  const int64_t size = log_decay.size(1);
  const at::Tensor lower = at::ones({size, size}, log_decay.options()).tril_();
  return (lower * log_decay.mT()).flatten(0, 1).mm(lower.tril(-1)).exp().view({-1, size, size});
}

void CheckShapes(const DeltaRuleInputs& inputs) {
  const auto& [q, k, v, beta, log_decay, state] = inputs;
  CHECK(q.dim() == 4 && k.dim() == 4 && v.dim() == 4 && q.size(1) > 0 &&
        q.sizes().slice(0, 2) == k.sizes().slice(0, 2) && q.size(2) % k.size(2) == 0 &&
        q.size(3) == k.size(3) && beta.sizes() == k.sizes().slice(0, 3) &&
        beta.sizes() == v.sizes().slice(0, 3) && beta.sizes() == log_decay.sizes() &&
        state.sizes().equals({k.size(0), k.size(2), k.size(3), v.size(3)}))
      << "inconsistent shapes for the delta rule: q " << q.sizes() << ", k " << k.sizes() << ", v "
      << v.sizes() << ", beta " << beta.sizes() << ", log_decay " << log_decay.sizes() << ", state "
      << state.sizes();
}

}  // namespace

// A chunk of key_dim rows balances the work within chunks against that on the state.
int64_t ChooseDeltaRuleChunkSize(int64_t row_count, int64_t key_dim) {
  const int64_t chunk_count = CeilDivide(row_count, std::clamp<int64_t>(key_dim, 16, 64));
  return CeilDivide(row_count, 4 * chunk_count) * 4;
}

DeltaRuleResult ApplyDeltaRule(const DeltaRuleInputs& inputs) {
  RECORD_USER_SCOPE("delta rule forward");
  CheckShapes(inputs);
  const int64_t batch_size = inputs.k.size(0), row_count = inputs.k.size(1);
  const int64_t kv_head_count = inputs.k.size(2), key_dim = inputs.k.size(3);
  const int64_t group_size = inputs.q.size(2) / kv_head_count;
  const int64_t chunk_size = ChooseDeltaRuleChunkSize(row_count, key_dim);
  const int64_t chunk_count = CeilDivide(row_count, chunk_size);
  const at::Tensor k = SplitIntoChunks(inputs.k, chunk_size);
  const at::Tensor beta = SplitIntoChunks(inputs.beta, chunk_size);
  const at::Tensor log_decay = SplitIntoChunks(inputs.log_decay, chunk_size);

  const at::Tensor decay = ComputePairwiseDecay(log_decay);
  const at::Tensor start_decay = decay.narrow(2, 0, 1) * log_decay.narrow(1, 0, 1).exp();
  const at::Tensor transform = InvertUnitLowerTriangular(k.bmm(k.mT()) * beta) * decay * beta.mT();
  const auto unbind_chunks = [&](const at::Tensor& x) {
    return x.unflatten(0, {chunk_count, -1}).unbind();
  };
  const Tensors values = unbind_chunks(transform.bmm(SplitIntoChunks(inputs.v, chunk_size)));
  const Tensors read_keys = unbind_chunks(transform.bmm(k * start_decay));
  const Tensors write_keys = unbind_chunks(k * decay.select(1, -1).unsqueeze(2));
  const Tensors chunk_decays = unbind_chunks(start_decay.narrow(1, -1, 1));

  at::Tensor state = inputs.state.flatten(0, 1);
  Tensors states, updates;
  for (int64_t i = 0; i < chunk_count; ++i) {
    states.push_back(state);
    updates.push_back(at::baddbmm(values[i], read_keys[i], state, 1, -1));
    state = (state * chunk_decays[i]).baddbmm_(write_keys[i].mT(), updates[i]);
  }

  // A chunk's queries are one matrix, with group_size consecutive rows for each row of k.
  const at::Tensor q = SplitIntoChunks(inputs.q.unflatten(2, {kv_head_count, -1}), chunk_size)
                           .view({-1, chunk_size * group_size, key_dim});
  const auto scale_groups = [&](const at::Tensor& x, const at::Tensor& factors) {
    return (x.unflatten(1, {chunk_size, group_size}) * factors.unsqueeze(2)).flatten(1, 2);
  };
  const at::Tensor output =
      at::baddbmm(scale_groups(q.bmm(at::cat(states)), start_decay),
                  scale_groups(q.bmm(k.mT()), decay.tril()), at::cat(updates));
  return {.output = output.view({chunk_count, batch_size, kv_head_count, chunk_size, -1})
                        .permute({1, 0, 3, 2, 4})
                        .reshape({batch_size, -1, inputs.q.size(2), inputs.v.size(3)})
                        .narrow(1, 0, row_count),
          .state = state.view_as(inputs.state)};
}

}  // namespace baton
