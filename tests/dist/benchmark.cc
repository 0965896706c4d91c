// Prints the figures in docs/results/layouts.md. Run it under mpirun to time the all-reduce.

#include <algorithm>
#include <chrono>
#include <limits>
#include <print>
#include <vector>

#include "base/logging.h"
#include "dist/transport/transport.h"
#include "tests/dist/schedule/test_cases.h"

namespace baton {
namespace {

template <typename Work>
double MeasureMinMilliseconds(int repeat_count, Work work) {
  double min_milliseconds = std::numeric_limits<double>::infinity();
  for (int i = 0; i < repeat_count; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double, std::milli> elapsed =
        std::chrono::steady_clock::now() - start;
    min_milliseconds = std::min(min_milliseconds, elapsed.count());
  }
  return min_milliseconds;
}

void BenchmarkScheduleBuild(int rank_count, int micro_batch_count, int segment_count) {
  const double milliseconds = MeasureMinMilliseconds(10, [&] {
    BuildTrainingSchedule(test::MakeUniformPartition(rank_count, micro_batch_count, segment_count),
                          {});
  });
  std::print("partition and schedule, {} ranks, {} micro-batches, {} segments: {:.3f} ms\n",
             rank_count, micro_batch_count, segment_count, milliseconds);
}

void BenchmarkSchedules() {
  BenchmarkScheduleBuild(2, 32, 32);
  BenchmarkScheduleBuild(512, 32, 1024);
  BenchmarkScheduleBuild(2, 1, 30000);
}

void BenchmarkAllReduce(const World& world) {
  const std::unique_ptr<Transport> transport = MakeMpiTransport(world);
  for (const int megabytes : {1, 500}) {
    std::vector<float> values(megabytes * 250'000, 1e-30F);
    const double milliseconds = MeasureMinMilliseconds(10, [&] {
      transport->AllReduceSum(values.data(), std::ssize(values), ElementType::kFloat32);
    });
    if (world.rank() == 0) std::print("all-reduce of {} MB: {:.2f} ms\n", megabytes, milliseconds);
  }
}

}  // namespace
}  // namespace baton

int main() {
  baton::InitializeLogging();
  const baton::World world;
  try {
    if (world.size() == 1) {
      baton::BenchmarkSchedules();
    } else {
      baton::BenchmarkAllReduce(world);
    }
  } catch (const std::exception& error) {
    world.AbortJob(error.what(), baton::kInternalError);
  }
}
