// Compares the ops of ARMT with their fp64 references, forward and backward.
#include "kernels/ops/associative_memory.h"

#include <ATen/core/grad_mode.h>

#include <format>

#include "kernels/ops/add_cast.h"
#include "kernels/raw/associative_memory_args.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

using Tensors = std::vector<at::Tensor>;

struct MemoryShape {
  int64_t batch_size, row_count, key_dim, hidden_size;
  AssociativeMemoryOptions options;
};

// Covers partial vectors, weights that are adjacent in the
// store and weights that are not, more key elements than a warp has threads, and two CPU threads.
void ForEachShape(const std::function<void(const MemoryShape&)>& body) {
  for (const bool normalizes_features : {false, true}) {
    for (MemoryShape shape : {MemoryShape{2, 9, 7, 7}, MemoryShape{3, 1, 19, 21},
                              MemoryShape{2, 10, 16, 32}, MemoryShape{5, 29, 40, 72}}) {
      shape.options.normalizes_features = normalizes_features;
      SCOPED_TRACE(std::format("row_count {}, key_dim {}, normalizes_features {}", shape.row_count,
                               shape.key_dim, normalizes_features));
      body(shape);
    }
  }
}

std::vector<ParameterSpec> DeclareWeights(const MemoryShape& shape, int64_t layer_count = 1) {
  std::vector<ParameterSpec> specs;
  for (int64_t layer = 0; layer < layer_count; ++layer) {
    specs.insert(specs.end(), {{"query", {shape.key_dim, shape.hidden_size}},
                               {"key", {shape.key_dim, shape.hidden_size}},
                               {"value", {shape.hidden_size, shape.hidden_size}},
                               {"gate", {1, shape.hidden_size}},
                               {"gate_bias", {1}}});
  }
  return specs;
}

AssociativeMemoryWeights GetWeights(const KernelRun& run, const MemoryShape& shape,
                                    int64_t layer = 0) {
  const Parameter* first = &run.store().parameters()[5 * layer];
  return {first[0], first[1], first[2], first[3], first[4], shape.options};
}

// The scale keeps the projections near 1, so that the gate does not saturate.
at::Tensor MakeRows(KernelRun& run, const MemoryShape& shape) {
  return run.MakeInput(shape.batch_size * shape.row_count, shape.hidden_size, run.type(), 0.125)
      .unflatten(0, {shape.batch_size, -1});
}

// The key sum is positive, and its size puts gamma on both sides of the clamp at 0.
AssociativeState MakeState(KernelRun& run, const MemoryShape& shape) {
  const int64_t feature_count = 6 * shape.key_dim;
  const at::Tensor matrix =
      run.MakeInput(shape.batch_size * feature_count, shape.hidden_size, run.master_type());
  const at::Tensor key_sum = run.MakeInput(shape.batch_size, feature_count, run.master_type());
  return {matrix.unflatten(0, {shape.batch_size, -1}), (key_sum.abs() + 2).unsqueeze(1) / 8};
}

TEST_P(KernelTest, AssociativeReadMatchesReference) {
  ForEachShape([&](const MemoryShape& shape) {
    ExpectMatchesReference(DeclareWeights(shape), [&](KernelRun& run) {
      const at::Tensor x = MakeRows(run, shape);
      return Tensors{
          ReadAssociativeMemory(x, GetWeights(run, shape), MakeState(run, shape), nullptr).values};
    });
  });
}

TEST_P(KernelTest, AssociativeWriteMatchesReference) {
  const auto test_shape = [&](const MemoryShape& shape) {
    ExpectMatchesReference(DeclareWeights(shape), [&](KernelRun& run) {
      const at::Tensor y = MakeRows(run, shape);
      const AssociativeState next =
          WriteAssociativeMemory(y, GetWeights(run, shape), MakeState(run, shape), nullptr);
      return Tensors{next.matrix, next.key_sum};
    });
  };
  ForEachShape(test_shape);
  // A key shorter than the largest shift. All its nonzero features are equal, so after a
  // normalization, or in a read, its gradient would consist of rounding errors.
  test_shape({2, 9, 2, 7});
  // The largest key of the fused kernels, and the smallest that falls back to the reference.
  test_shape({1, 2, raw::kMaxDpfpKeyDim, 8, {.normalizes_features = true}});
  test_shape({1, 2, raw::kMaxDpfpKeyDim + 1, 8, {.normalizes_features = true}});
}

// Each combination of outputs leaves other gradients undefined in the two backward passes.
TEST_P(KernelTest, AssociativeReadAddsToStateGradientOfWrite) {
  const MemoryShape shape{2, 10, 16, 32};
  for (int output_mask = 1; output_mask < 8; ++output_mask) {
    SCOPED_TRACE(std::format("output_mask {}", output_mask));
    ExpectMatchesReference(DeclareWeights(shape), [&](KernelRun& run) {
      const AssociativeMemoryWeights weights = GetWeights(run, shape);
      const at::Tensor x = MakeRows(run, shape);
      const at::Tensor y = MakeRows(run, shape);
      const auto [values, state] =
          ReadAssociativeMemory(x, weights, MakeState(run, shape), nullptr);
      const AssociativeState next = WriteAssociativeMemory(y, weights, state, nullptr);
      // Autograd accumulates into a defined gradient, so an absent one compares as zero.
      for (const at::Tensor& input : run.inputs()) input.mutable_grad() = at::zeros_like(input);
      Tensors outputs = {values, next.matrix, next.key_sum};
      for (int i = 0; i < 3; ++i) {
        if ((output_mask >> i & 1) == 0) outputs[i] = outputs[i].detach();
      }
      return outputs;
    });
  }
}

TEST_P(KernelTest, AssociativeMemoryMatchesReferenceWithoutCorrectionOrDenominator) {
  ForEachShape([&](MemoryShape shape) {
    for (const bool has_denominator : {false, true}) {
      SCOPED_TRACE(std::format("has_denominator {}", has_denominator));
      shape.options.has_denominator = has_denominator;
      shape.options.has_correction = !has_denominator;
      ExpectMatchesReference(DeclareWeights(shape), [&](KernelRun& run) {
        const AssociativeMemoryWeights weights = GetWeights(run, shape);
        const at::Tensor x = MakeRows(run, shape);
        const auto [values, state] =
            ReadAssociativeMemory(x, weights, MakeState(run, shape), nullptr);
        const AssociativeState next = WriteAssociativeMemory(x, weights, state, nullptr);
        if (!has_denominator) {
          EXPECT_TRUE(next.key_sum.equal(state.key_sum));
        }
        return Tensors{values, next.matrix, next.key_sum};
      });
    }
  });
}

// The first sample has the initial state, and every second row has an all-zero key.
TEST_P(KernelTest, AssociativeMemoryHandlesZeroStateAndZeroKeys) {
  for (const bool normalizes_features : {false, true}) {
    const MemoryShape shape{2, 6, 16, 32, {.normalizes_features = normalizes_features}};
    ExpectMatchesReference(DeclareWeights(shape), [&](KernelRun& run) {
      const auto make_mask = [&](int64_t size) {
        return at::arange(size, run.device()).remainder(2).to(at::kBool);
      };
      const at::Tensor x = MakeRows(run, shape) * make_mask(shape.row_count).view({1, -1, 1});
      const at::Tensor sample_mask = make_mask(shape.batch_size).view({-1, 1, 1});
      const auto [matrix, key_sum] = MakeState(run, shape);
      const AssociativeState state{matrix * sample_mask, key_sum * sample_mask};
      const AssociativeMemoryWeights weights = GetWeights(run, shape);
      const AssociativeState next = WriteAssociativeMemory(x, weights, state, nullptr);
      return Tensors{ReadAssociativeMemory(x, weights, state, nullptr).values, next.matrix,
                     next.key_sum};
    });
  }
}

TEST_P(KernelTest, AssociativeMemoryDefersWeightGradients) {
  const MemoryShape shape{2, 10, 16, 32};
  std::vector<DeferredWeightGrad> jobs;
  const WeightGradSink sink = [&](DeferredWeightGrad job) { jobs.push_back(std::move(job)); };
  const auto compute_grads = [&](const WeightGradSink* weight_grad_sink) {
    KernelRun run = MakeTestedRun(DeclareWeights(shape));
    const AssociativeMemoryWeights weights = GetWeights(run, shape);
    const at::Tensor x = MakeRows(run, shape);
    const auto [values, state] =
        ReadAssociativeMemory(x, weights, MakeState(run, shape), weight_grad_sink);
    run.RunBackward({values, WriteAssociativeMemory(x, weights, state, weight_grad_sink).matrix});
    return run.store().flat_trainable().grad;
  };
  const at::Tensor deferred = compute_grads(&sink);
  // The query, and [key; value; gate]. The reference defers nothing.
  EXPECT_EQ(jobs.size(), GetParam().type == at::kDouble ? 0 : 2);
  for (const DeferredWeightGrad& job : jobs) RunWeightGrad(job);
  EXPECT_TRUE(IsClose(deferred, compute_grads(nullptr), 0));
}

// Returns the parameter `first` and the one that is `stride` elements later as one stacked view.
Parameter StackTwoLayers(const Parameter& first, int64_t stride) {
  const auto stack = [&](const at::Tensor& x) {
    std::vector<int64_t> sizes = x.sizes().vec();
    std::vector<int64_t> strides = x.strides().vec();
    sizes.insert(sizes.begin(), 2);
    strides.insert(strides.begin(), stride);
    return x.detach().as_strided(sizes, strides);
  };
  return {.master = stack(first.master), .compute = stack(first.compute)};
}

TEST_P(KernelTest, StackedAssociativeMemoryMatchesSeparateLayers) {
  for (const MemoryShape& shape : {MemoryShape{4, 3, 16, 32}, MemoryShape{2, 1, 19, 21}}) {
    ExpectMatchesReference(DeclareWeights(shape, 2), [&](KernelRun& run) {
      const at::NoGradGuard no_grad;
      const at::Tensor x = MakeRows(run, shape);
      const AssociativeState state = MakeState(run, shape);
      const auto run_ops = [&](const AssociativeMemoryWeights& weights, int64_t begin,
                               int64_t end) {
        const at::Tensor rows = x.slice(0, begin, end);
        const AssociativeState slice{state.matrix.slice(0, begin, end),
                                     state.key_sum.slice(0, begin, end)};
        const AssociativeState next = WriteAssociativeMemory(rows, weights, slice, nullptr);
        return Tensors{ReadAssociativeMemory(rows, weights, slice, nullptr).values, next.matrix,
                       next.key_sum};
      };
      AssociativeMemoryWeights weights = GetWeights(run, shape);
      if (run.is_reference()) {
        Tensors outputs = run_ops(weights, 0, shape.batch_size / 2);
        const Tensors second =
            run_ops(GetWeights(run, shape, 1), shape.batch_size / 2, shape.batch_size);
        for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = at::cat({outputs[i], second[i]});
        return outputs;
      }
      for (Parameter* weight :
           {&weights.query, &weights.key, &weights.value, &weights.gate, &weights.gate_bias}) {
        *weight = StackTwoLayers(*weight, GetWeights(run, shape, 1).query.offset);
      }
      return run_ops(weights, 0, shape.batch_size);
    });
  }
}

TEST_P(KernelTest, AddCastMatchesReference) {
  for (const int64_t hidden_size : {8, 131}) {
    for (int variant = 0; variant < 8; ++variant) {
      SCOPED_TRACE(std::format("hidden_size {}, variant {}", hidden_size, variant));
      ExpectMatchesReference({{"bias", {hidden_size}}}, [&](KernelRun& run) {
        constexpr int64_t kRowCount = 3 * 87;
        const at::Tensor residual = run.MakeInput(kRowCount, hidden_size, run.master_type());
        SublayerOutput sublayer_output;
        if ((variant & 1) != 0) {
          sublayer_output = {run.MakeInput(kRowCount, hidden_size, run.type()), &run["bias"],
                             run.MakeDropout(variant == 1 ? 0 : 0.25, kRowCount)};
        }
        const AddCastResult result = ApplyAddCast(residual, sublayer_output,
                                                  {.compute_type = run.type(),
                                                   .copies_all_rows = (variant & 2) != 0,
                                                   .batch_size = 3,
                                                   .suffix_row_count = (variant & 4) != 0 ? 5 : 0});
        // The last variant has no gradient for the sum.
        return Tensors{variant == 7 ? result.residual.detach() : result.residual, result.copy,
                       result.suffix};
      });
    }
  }
}

}  // namespace
}  // namespace baton::test
