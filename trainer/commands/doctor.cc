#include "trainer/commands/doctor.h"

#include <sys/vfs.h>
#include <torch/version.h>

#include <format>
#include <nlohmann/json.hpp>
#include <print>
#include <random>

#include "base/random.h"
#include "base/strings.h"
#include "dist/world/host_resources.h"
#include "model/initialize.h"
#include "trainer/config/parse.h"
#include "trainer/optim/collectives.h"
#include "trainer/setup/runtime.h"
#include "trainer/step/executor.h"
#include "trainer/store/hdf5.h"
#include "trainer/store/run_lock.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kProbeFloatCount = 1 << 23;
constexpr double kProbeBytes = kProbeFloatCount * sizeof(float);

struct CheckResult {
  std::string text;
  bool is_ok = true;
};

// Returns this process's CPU affinity as ranges, such as "0-3,8".
std::string FormatCoreRanges() {
  const std::string mask = GetAffinityMask();
  std::vector<std::string> ranges;
  for (size_t begin = mask.find('1'), end = 0; begin != std::string::npos;
       begin = mask.find('1', end)) {
    end = std::min(mask.find('0', begin), mask.size());
    ranges.push_back(end == begin + 1 ? std::to_string(begin)
                                      : std::format("{}-{}", begin, end - 1));
  }
  return JoinStrings(ranges, ",");
}

// Returns half of the fastest of 4 round trips of `message_bytes` between the two ranks, which must
// both call it.
double MeasureOneWaySeconds(const Runtime& runtime, const at::Tensor& buffer, int64_t message_bytes,
                            int source_rank, int destination_rank) {
  Transport& transport = runtime.transport();
  const bool is_source = runtime.world().rank() == source_rank;
  const int peer = is_source ? destination_rank : source_rank;
  double min_seconds = INFINITY;
  for (int round = 0; round < 4; ++round) {
    const Stopwatch stopwatch;
    for (const bool is_sending : {is_source, !is_source}) {
      if (is_sending) {
        transport.PostSend(buffer.data_ptr(), message_bytes, peer, buffer);
      } else {
        transport.PostReceive(buffer.data_ptr(), message_bytes, peer, buffer);
      }
      transport.WaitAll();
    }
    min_seconds = std::min(min_seconds, stopwatch.seconds() / 2);
  }
  return min_seconds;
}

// Measures latency and bandwidth from each rank to the next, the direction in which the memory
// state is sent. The pairs (0, 1), (2, 3), ... run first, and then (1, 2), (3, 4), ...
CheckResult CheckLink(const Runtime& runtime, const at::Tensor& buffer) {
  const World& world = runtime.world();
  CheckResult result;
  for (const int parity : {0, 1}) {
    world.Barrier();
    const int source_rank = world.rank() - (world.rank() + parity) % 2;
    if (source_rank < 0 || source_rank + 1 == world.size()) continue;
    const double latency_seconds =
        MeasureOneWaySeconds(runtime, buffer, 4, source_rank, source_rank + 1);
    const double bytes_per_second =
        kProbeBytes /
        MeasureOneWaySeconds(runtime, buffer, buffer.nbytes(), source_rank, source_rank + 1);
    if (source_rank == world.rank())
      result.text = std::format("rank {} to {}: {:.2f} GB/s, {:.0f} us", source_rank,
                                source_rank + 1, bytes_per_second / 1e9, latency_seconds * 1e6);
  }
  return result;
}

// Times an all-reduce of `buffer`, after one warm-up, and verifies the sum.
CheckResult CheckAllReduce(const Runtime& runtime, const at::Tensor& buffer) {
  const int world_size = runtime.world().size();
  AllReduceSum(runtime.transport(), buffer);
  buffer.fill_(runtime.world().rank() + 1);
  runtime.Synchronize();
  runtime.world().Barrier();
  const Stopwatch stopwatch;
  AllReduceSum(runtime.transport(), buffer);
  const double seconds = stopwatch.seconds();
  const bool is_correct = !runtime.world().AllReduceAny(
      !buffer.eq(world_size * (world_size + 1) / 2).all().item<bool>());
  return {std::format("a sum over all ranks moves {:.2f} GB/s, and is {}",
                      kProbeBytes / seconds / 1e9, is_correct ? "right" : "wrong"),
          is_correct};
}

std::string GetFileSystemName(const fs::path& directory) {
  const std::map<int64_t, const char*> names = {{0x6969, "NFS"},
                                                {0x0BD00BD0, "Lustre"},
                                                {0x47504653, "GPFS"},
                                                {0x19830326, "BeeGFS"},
                                                {0x00C36400, "Ceph"},
                                                {0xEF53, "ext4"},
                                                {0x58465342, "XFS"},
                                                {0x01021994, "tmpfs, which a reboot empties"},
                                                {0x794C7630, "a container's overlay"}};
  struct statfs info{};
  statfs(directory.c_str(), &info);
  return names.contains(info.f_type) ? names.at(info.f_type)
                                     : std::format("type {:#x}", info.f_type);
}

// Rank 0 locks a temporary subdirectory of `directory` and writes an HDF5 file there, as a run
// does. Every rank then reads the file and verifies its checksums.
CheckResult CheckFileSystem(const World& world, const fs::path& directory) {
  const fs::path probe_directory =
      world.Broadcast(directory / std::format("baton-doctor-{:08x}", std::random_device()()));
  const auto run_check = [](const std::function<std::string()>& check) -> CheckResult {
    try {
      return {check()};
    } catch (const std::runtime_error& error) {
      return {error.what(), false};
    }
  };
  std::optional<RunLock> run_lock;
  CheckResult result;
  if (world.rank() == 0) {
    result = run_check([&] {
      run_lock.emplace(probe_directory);
      const std::vector<float> numbers(kProbeFloatCount, 1);
      const Stopwatch stopwatch;
      Hdf5Writer file(probe_directory / "probe.h5");
      file.WriteArray("numbers", std::array{kProbeFloatCount}, numbers.data(), FloatType::kFp32);
      file.Commit();
      return std::format("{} ({}): {:.1f} GB free, saves at {:.0f} MB/s",
                         fs::canonical(directory).string(), GetFileSystemName(directory),
                         fs::space(directory).available / 1e9,
                         kProbeBytes / stopwatch.seconds() / 1e6);
    });
  }
  if (!world.AllReduceAny(!result.is_ok)) {
    const CheckResult read_result = run_check([&] {
      Hdf5Reader(probe_directory / "probe.h5").VerifyChecksums();
      return "";
    });
    if (!read_result.is_ok)
      result = {std::format("rank {} on {} can't read what rank 0 saved: {}", world.rank(),
                            world.hostname(), read_result.text),
                false};
  }
  world.Barrier();
  if (run_lock) fs::remove(probe_directory / "probe.h5");
  return result;
}

// Compares a small RMT's gradient from a pipeline of all ranks with the gradient that each rank
// computes alone.
CheckResult CheckGradient(const Runtime& runtime) {
  constexpr int kSegmentLength = 8, kVocabSize = 64;
  const World& world = runtime.world();
  const int segment_count = std::max(world.size(), 2);
  const ModelSpec spec{
      MakeArchitecture(
          "llama", {.layer_count = 2, .hidden_size = 64, .head_count = 2, .vocab_size = kVocabSize},
          0),
      {.token_count = 2},
      kSegmentLength};
  Model model(spec, runtime.device(), at::kFloat, /*is_trainable=*/true);
  InitializeWeights(model, 1, {});
  Rng rng(1);
  std::vector<Sample> samples;
  for (int sample_index = 0; sample_index < 4; ++sample_index) {
    std::vector<int32_t> tokens(segment_count * kSegmentLength - sample_index);
    for (int32_t& token : tokens) token = static_cast<int32_t>(rng.NextIndex(kVocabSize));
    samples.emplace_back(tokens, std::ssize(tokens) - 1);
  }
  const Executor executor(model, runtime.transport(), world.activity());
  const auto compute_gradient = [&](bool is_pipelined) {
    const int rank_count = is_pipelined ? world.size() : 1;
    const WorkloadOptions options{
        .segmentation = spec.segmentation(),
        .segment_count = segment_count,
        .layer_count = 2,
        .layout = {
            .pipeline_size = rank_count,
            .micro_batch_size = is_pipelined ? 1 : 4,
            .schedule = is_pipelined ? PipelineSchedule::kZeroBubble : PipelineSchedule::k1F1B}};
    RankWorkload workload =
        MakeTrainingWorkload(samples, options, 0, is_pipelined ? world.rank() : 0, rank_count);
    if (!is_pipelined)
      std::erase_if(workload.actions,
                    [](const Action& action) { return action.kind == ActionKind::kAllReduce; });
    model.weights().flat_trainable().grad.zero_();
    executor.Run(workload);
    return model.weights().flat_trainable().grad.clone();
  };
  const at::Tensor serial_gradient = compute_gradient(false);
  const double relative_error =
      ((compute_gradient(true) - serial_gradient).norm() / serial_gradient.norm()).item<double>();
  const bool is_ok = relative_error < 1e-4;
  if (is_ok && world.rank() > 0) return {};
  return {
      std::format("on rank {}, a pipeline of {} differs from a serial pass by {:.1e} of the norm",
                  world.rank(), world.size(), relative_error),
      is_ok};
}

}  // namespace

void RunDoctorCommand(const World& world, const DoctorRequest& request) {
  Config config;
  config.dist.timeout = 60;
  ApplyOverrides(config, request.overrides);
  std::set<std::string> failed_checks;
  // Gathers all ranks' results; rank 0 prints each distinct non-empty one. A "+" or "-" prefix
  // carries is_ok.
  const auto report_check = [&](const char* check, const CheckResult& local_result) {
    std::set<std::string> printed_lines;
    for (const std::string& line :
         world.AllGather((local_result.is_ok ? "+" : "-") + local_result.text)) {
      const bool is_ok = line[0] == '+';
      if (!is_ok) failed_checks.insert(check);
      if (world.rank() != 0 || line.size() == 1 || !printed_lines.insert(line).second) continue;
      std::print(
          "{}",
          request.json
              ? FormatJsonLine({{"check", check}, {"ok", is_ok}, {"finding", line.substr(1)}})
              : std::format("{:<7}{:<10}{}\n", is_ok ? "ok" : "FAILED", check, line.substr(1)));
      std::fflush(stdout);
    }
  };

  const std::string versions =
      std::format("Baton {}, LibTorch {}, {}, HDF5 {}, {}", request.version, TORCH_VERSION,
                  GetMpiVersion(), GetHdf5Version(), GetGpuLibraryVersions());
  report_check("versions", {versions, versions == world.Broadcast(versions)});
  const Runtime runtime(world, config);
  report_check(
      "ranks",
      {std::format("rank {} on {}: {}, {} of cores {}, {:.1f} GiB", world.rank(), world.hostname(),
                   runtime.GetDeviceName(), FormatCount(world.thread_count(), "thread"),
                   FormatCoreRanges(), runtime.hardware().memory_bytes / 0x1p30)});
  if (world.size() > 1) {
    const at::Tensor buffer = at::zeros({kProbeFloatCount}, at::TensorOptions(runtime.device()));
    report_check("links", CheckLink(runtime, buffer));
    const CheckResult all_reduce_result = CheckAllReduce(runtime, buffer);
    report_check("links", world.rank() == 0 ? all_reduce_result : CheckResult());
  }
  report_check("files", CheckFileSystem(world, request.directory));
  report_check("gradient", CheckGradient(runtime));
  if (!failed_checks.empty())
    throw UserError("these checks failed: {}", JoinStrings(failed_checks, ", "));
}

}  // namespace baton
