#include "data/shards/shard_builder.h"

#include <atomic>
#include <memory>

#include "data/shards/claim.h"
#include "data/shards/parallel_jobs.h"

namespace baton {
namespace {

// The shards of less input are verified at every start, which also finds silent corruption.
constexpr int64_t kMinTrustedInputBytes = 32 << 20;

}  // namespace

std::vector<CacheFile> OpenOrBuildShards(const DataCache& cache, const ShardSettings& settings,
                                         const std::vector<ShardInput>& inputs,
                                         const ShardSet::Encoder& encode,
                                         const ShardSet::Loader& load) {
  int64_t total_bytes = 1;
  for (const ShardInput& input : inputs) total_bytes += input.size_bytes;
  const auto verification = total_bytes < kMinTrustedInputBytes
                                ? CacheFile::Verification::kAlways
                                : CacheFile::Verification::kIfModified;
  // Other ranks' shards are counted only once this rank opens them, so their number is estimated.
  std::atomic<int64_t> opened_bytes = 0, built_bytes = 0;
  const auto report_progress = [&] {
    const int64_t done_bytes =
        std::max<int64_t>(opened_bytes, built_bytes * cache.options().world_size);
    cache.ReportProgress(settings.title, std::min(1.0, 1.0 * done_bytes / total_bytes));
  };
  std::vector<CacheFile> files(inputs.size());
  std::vector<std::unique_ptr<Claim>> claims(inputs.size());  // Of the shards being waited for.
  const auto try_shard = [&](int64_t index, JobTurn& turn) {
    const ShardInput& input = inputs[index];
    const auto build = [&](CacheFileWriter& file) {
      if (load) turn.RunInOrder([&] { load(index); });
      ShardWriter writer(file, settings.vocab_size, report_progress);
      const std::string summary = encode(index, writer);
      built_bytes += input.size_bytes;
      return writer.FinishShard() + summary;
    };
    const std::filesystem::path path = cache.GetEntryPath("shard", settings.key + '\n' + input.key);
    std::unique_ptr<Claim> claim = std::move(claims[index]);
    std::optional<CacheFile> file = CacheFile::Open(cache, path, verification);
    if (!file) {
      if (!claim) claim = std::make_unique<Claim>(path);
      file = CacheFile::TryBuild(cache, path, build, *claim);
      report_progress();
    }
    if (!file) {
      claims[index] = std::move(claim);
      return false;
    }
    files[index] = std::move(*file);
    opened_bytes += input.size_bytes;
    return true;
  };
  RunParallelJobs(cache, std::ssize(inputs), try_shard,
                  [&](int64_t index) { return inputs[index].file_index; });
  return files;
}

}  // namespace baton
