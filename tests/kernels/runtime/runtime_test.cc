// Parameter buffers, operand validation, dropout masks, the host allocator and the profiler.
#include <gmock/gmock.h>
#include <link.h>
#include <sys/resource.h>

#include <cmath>
#include <string>

#include "kernels/ops/add_norm.h"
#include "kernels/ops/embedding.h"
#include "kernels/ops/linear.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/runtime/op_profiler.h"
#include "kernels/runtime/platform.h"
#include "tests/kernels/harness.h"

namespace baton::test {
namespace {

TEST_P(KernelTest, ParametersAreViewsOfTheFlatBuffers) {
  const KernelRun run = MakeTestedRun({{"a", {5, 13}}, {"b", {4, 3}}});
  const Parameter& flat = run.store().flat_trainable();
  const Parameter slice = run["b"].SliceRows(1, 2);
  EXPECT_EQ(flat.master.numel(), 192);
  EXPECT_EQ(slice.offset, 131);
  EXPECT_EQ(run.store().FindParameter("c"), nullptr);
  EXPECT_EQ(slice.master.data_ptr(), flat.master[131].data_ptr());
  EXPECT_EQ(slice.compute.data_ptr(), flat.compute[131].data_ptr());
  flat.grad.zero_();
  (slice.master.sum() + 2 * run["b"].master.sum()).backward();
  EXPECT_EQ(flat.grad[130].item<double>(), 2);
  EXPECT_EQ(flat.grad[131].item<double>(), 3);
  EXPECT_EQ(flat.grad.sum().item<double>(), 30);
}

TEST_P(KernelTest, NonTrainableParametersRecordNoAutograd) {
  const ParameterStore store({{"a", {4, 3}}}, GetParam().device, GetParam().type, false);
  const Parameter& weight = store.parameters()[0];
  EXPECT_FALSE(weight.grad.defined());
  EXPECT_FALSE(
      ApplyLinear(weight.compute, weight.SliceRows(1, 2), nullptr, nullptr).requires_grad());
}

TEST(Operands, AreValidatedBeforeKernelLaunch) {
  const ParameterStore store({{"table", {4, 3}}}, at::kCPU, at::kFloat, false);
  const Parameter& table = store.parameters()[0];
  for (const int64_t source : {-1, 4}) {
    EXPECT_THROW(ComputeEmbeddings(at::full({1}, source, at::kLong), {}, {}, table, nullptr, {}),
                 std::logic_error);
  }
  EXPECT_THROW(ApplyLinear(at::zeros({2, 4}), table, nullptr, nullptr), std::logic_error);
  EXPECT_THROW(ApplyAddNorm(at::zeros({2, 3}), {at::zeros({1, 3})}, {}, at::kFloat),
               std::logic_error);
}

// If the draws are independent, every statistic here has mean 0 and variance 1.
TEST(Dropout, DrawsAreIndependent) {
  constexpr int64_t kMatrixSize = 512;
  for (const double dropout_probability : {0.1, 0.5}) {
    // Consecutive integers are the worst case for row seeds.
    const auto draw_standardized = [&](uint64_t site, uint64_t mask_index) {
      const at::Tensor factors =
          MakeDropoutFactors({dropout_probability, at::arange(kMatrixSize), site}, kMatrixSize,
                             at::kDouble, mask_index);
      return (factors - 1) / std::sqrt(dropout_probability / (1 - dropout_probability));
    };
    const auto get_z_score = [](const at::Tensor& x) {
      return std::abs(x.sum().item<double>()) / std::sqrt(x.numel());
    };
    const at::Tensor x = draw_standardized(0, 0);
    EXPECT_LT(get_z_score(x), 4);
    EXPECT_LT(get_z_score(x * draw_standardized(1, 0)), 4) << "between sites";
    EXPECT_LT(get_z_score(x * draw_standardized(0, 1)), 4) << "between mask indices";
    EXPECT_LT(get_z_score(draw_standardized(1, 0) * draw_standardized(0, 1)), 4)
        << "between a site and a mask index";
    for (const int64_t dim : {0, 1}) {
      EXPECT_LT(get_z_score((x.sum(dim).square() / kMatrixSize - 1) / std::sqrt(2)), 4)
          << "sums over " << dim;
      for (const int64_t lag : {1, 2, 3, 4, 8, 13, 16, 64, 89, 128}) {
        EXPECT_LT(get_z_score(x * x.roll(lag, dim)), 4) << "at lag " << lag << " along " << dim;
      }
    }
  }
}

TEST(Runtime, FreedPagesAreReusedForOtherShapes) {
  InitializeKernels(1);
  const auto count_page_faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  at::ones({16 << 20});
  const int64_t initial = count_page_faults();
  for (int64_t size = 15 << 20; size > 9 << 20; size -= 1 << 20) at::ones({size});
  // Even with huge pages, newly mapped memory would cause 150 page faults.
  EXPECT_LT(count_page_faults() - initial, 20);
}

// kernels/CMakeLists.txt explains why the order matters.
TEST(Runtime, OneDnnIsLoadedBeforeLibTorch) {
  std::string library_names;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* names) {
        *static_cast<std::string*>(names) += library->dlpi_name;
        return 0;
      },
      &library_names);
  if (library_names.find("libdnnl") == std::string::npos) GTEST_SKIP() << "built without oneDNN";
  EXPECT_LT(library_names.find("libdnnl"), library_names.find("libtorch_cpu"));
}

TEST_P(KernelTest, ProfilerReportsOpsButNotNestedAtenCalls) {
  KernelRun run = MakeTestedRun({{"weight", {8, 8}}});
  const at::Tensor x = run.MakeInput(4, 8, run.type());
  const OpProfiler profile(run.device());
  ApplyLinear(x, run["weight"], nullptr, nullptr).sin().sum().backward();
  using ::testing::Contains;
  using ::testing::Gt;
  using ::testing::Pair;
  for (const char* name :
       {"linear forward", "linear backward", "linear weight gradient", "aten::sin", "aten::cos"}) {
    EXPECT_THAT(profile.seconds_by_op(), Contains(Pair(name, Gt(0))));
  }
  EXPECT_FALSE(profile.seconds_by_op().contains("aten::t"));
}

}  // namespace
}  // namespace baton::test
