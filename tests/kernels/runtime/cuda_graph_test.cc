// Graphs that share a pool, and recovery from a failed capture.
#include "kernels/runtime/cuda_graph.h"

#include <ATen/ATen.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "kernels/runtime/streams.h"

namespace baton::test {
namespace {

TEST(CudaGraph, GraphsOfOnePoolReadTheirNewInputs) {
  const at::Device device = at::hasCUDA() ? at::Device(at::kCUDA, 0) : at::Device(at::kCPU);
  c10::OptionalStreamGuard guard;
  if (device.is_cuda())
    guard.reset_stream(c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(device));
  const auto add = [](const Tensors& inputs) { return Tensors{inputs[0] + inputs[1]}; };
  const at::Tensor small = at::arange(8.0, device);
  const at::Tensor large = at::arange(1e6, device);
  GraphMemoryPool pool(device, /*reserved_bytes=*/1 << 24);
  CudaGraph small_graph(pool, {small, small}, add);
  CudaGraph large_graph(pool, {large, large}, add);
  for (const double factor : {1.0, 3.0}) {
    EXPECT_TRUE(small_graph.Replay({small, factor * small})[0].equal((1 + factor) * small));
    EXPECT_TRUE(large_graph.Replay({factor * large, {}})[0].equal(factor * large));
  }
}

enum class Failure { kException, kExceptionOnSideStream, kInvalidCall };

class FailedCapture : public testing::TestWithParam<Failure> {};

TEST_P(FailedCapture, LeavesStreamsAllocatorAndGeneratorUsable) {
  if (!at::hasCUDA()) GTEST_SKIP() << "no CUDA device";
  const at::Tensor x = at::zeros({8}, at::kCUDA);
  const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
  cuda.getStream(x.device()).synchronize();
  const c10::Stream stream = cuda.getStreamFromGlobalPool(x.device());
  const c10::StreamGuard guard(stream);
  const StreamPool streams(x.device(), 1);
  const auto increment = [&] { x.copy_(x + 1); };
  const auto increment_on_side_stream = [&] {
    streams.ForkAndJoin([&] { streams.RunOnStream(0, increment); });
  };
  increment();

  const auto fail = [&] {
    increment();
    if (GetParam() == Failure::kInvalidCall) return stream.synchronize();
    if (GetParam() == Failure::kException) throw std::runtime_error("injected failure");
    streams.ForkAndJoin([&] {
      streams.RunOnStream(0, [&] {
        increment();
        throw std::runtime_error("injected failure");
      });
    });
  };
  GraphMemoryPool pool(x.device(), /*reserved_bytes=*/0);
  const auto ignore_tensors = [](const auto& function) {
    return [&function](const Tensors& /*inputs*/) {
      function();
      return Tensors();
    };
  };
  EXPECT_THROW(CudaGraph(pool, {}, ignore_tensors(fail)).Replay({}), std::exception);
  ASSERT_FALSE(IsCapturing());
  EXPECT_EQ(x[0].item<float>(), 1) << "a discarded capture must not run";
  EXPECT_GT(at::rand({64}, x.options()).sum().item<float>(), 0);
  increment_on_side_stream();
  EXPECT_EQ(x[0].item<float>(), 2);

  CudaGraph graph(pool, {}, ignore_tensors(increment_on_side_stream));
  graph.Replay({});
  graph.Replay({});
  EXPECT_EQ(x[0].item<float>(), 4);
}

INSTANTIATE_TEST_SUITE_P(Failures, FailedCapture,
                         testing::Values(Failure::kException, Failure::kExceptionOnSideStream,
                                         Failure::kInvalidCall));

}  // namespace
}  // namespace baton::test
