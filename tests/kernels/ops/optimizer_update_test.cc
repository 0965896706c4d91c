#include "kernels/ops/optimizer_update.h"

#include <cmath>
#include <cstdint>

#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

at::Tensor CopyToFp64(const at::Tensor& x) {
  return x.detach().to(at::kCPU, at::kDouble, false, true);
}

void ExpectRefreshedAndZeroed(const Parameter& parameter) {
  EXPECT_TRUE(parameter.compute.equal(parameter.master.to(parameter.compute.scalar_type())));
  EXPECT_FALSE(parameter.grad.any().item<bool>());
}

TEST_P(KernelTest, GradientNormMatchesReference) {
  KernelRun run = MakeTestedRun({});
  for (const int64_t size : {0, 5, 100'003}) {
    const at::Tensor grad = run.MakeNormal({size}, run.master_type());
    EXPECT_TRUE(IsClose(ComputeGradientNorm(grad), CopyToFp64(grad).square().sum().sqrt(),
                        GetTolerance(run.master_type())));
  }
  const at::Tensor grad = run.MakeNormal({9}, run.master_type());
  grad[8] = INFINITY;
  EXPECT_FALSE(ComputeGradientNorm(grad).isfinite().item<bool>());
}

TEST_P(KernelTest, AdamWUpdateMatchesFormula) {
  KernelRun run = MakeTestedRun({{"a", {181, 183}}, {"neighbour", {3}}});
  const Parameter& parameter = run["a"];
  const at::Tensor first_moment = at::zeros_like(parameter.grad);
  const at::Tensor second_moment = at::zeros_like(parameter.grad);
  const at::Tensor remainder = run.store().flat_trainable().master.detach().slice(0, 181 * 183);
  const at::Tensor initial_remainder = remainder.clone();
  at::Tensor w = CopyToFp64(parameter.master);
  at::Tensor m = CopyToFp64(first_moment);
  at::Tensor v = CopyToFp64(second_moment);
  for (int64_t step_count = 1; step_count <= 3; ++step_count) {
    parameter.grad.copy_(run.MakeNormal(w.sizes(), run.type()));
    const at::Tensor g = CopyToFp64(parameter.grad) * 0.5;
    m = 0.8 * m + 0.2 * g;
    v = 0.99 * v + 0.01 * g * g;
    const at::Tensor m_hat = m / (1 - std::pow(0.8, step_count));
    const at::Tensor v_hat = v / (1 - std::pow(0.99, step_count));
    w = w - 0.1 * (m_hat / (v_hat.sqrt() + 1e-3) + 0.3 * w);
    ApplyAdamWUpdate(parameter, first_moment, second_moment,
                     at::full({}, 0.5, first_moment.options()),
                     {0.1, 0.8, 0.99, 1e-3, 0.3, step_count});
    ExpectRefreshedAndZeroed(parameter);
  }
  EXPECT_TRUE(IsClose(parameter.master, w, GetTolerance(run.master_type())));
  EXPECT_TRUE(IsClose(first_moment, m, GetTolerance(run.master_type())));
  EXPECT_TRUE(IsClose(second_moment, v, GetTolerance(run.master_type())));
  EXPECT_TRUE(remainder.equal(initial_remainder));

  const at::Tensor initial = at::stack({parameter.master, first_moment, second_moment});
  parameter.grad.fill_(NAN);
  ApplyAdamWUpdate(parameter, first_moment, second_moment,
                   at::full({}, NAN, first_moment.options()), {.learning_rate = 0.1});
  EXPECT_TRUE(at::stack({parameter.master, first_moment, second_moment}).equal(initial));
  ExpectRefreshedAndZeroed(parameter);
}

TEST_P(KernelTest, SgdUpdateMatchesFormula) {
  KernelRun run = MakeTestedRun({{"a", {7, 9}}});
  const at::Tensor direction = run.MakeNormal({9, 7}, run.type()).t();
  const at::Tensor expected = CopyToFp64(run["a"].master) * 0.9 - 0.3 * CopyToFp64(direction);
  for (const double scale : {1.0F, NAN}) {
    ApplySgdUpdate(run["a"], direction, at::full({}, scale, run["a"].grad.options()), 0.9, 0.3);
    EXPECT_TRUE(IsClose(run["a"].master, expected, GetTolerance(run.master_type())));
    ExpectRefreshedAndZeroed(run["a"]);
  }
}

}  // namespace
}  // namespace baton::test
