#include "data/shards/input_file.h"

#include <array>
#include <atomic>
#include <format>
#include <future>
#include <memory>

#include "base/file_memo.h"
#include "data/shards/claim.h"
#include "data/shards/parallel_jobs.h"
#include "data/shards/serialize.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Scanning a smaller file twice costs less than claiming it.
constexpr int64_t kMinClaimedBytes = 1 << 20;

struct ClaimUnavailable {};

std::string SerializeScan(const InputFile& file) {
  return std::string(ViewValueBytes(std::array{file.text_bytes, file.invalid_bytes})) +
         file.digest + '\n' + std::string(ViewBytes<FilePart>(file.parts));
}

InputFile ParseScan(const fs::path& path, std::string_view bytes) {
  InputFile file{.path = path,
                 .text_bytes = ConsumeValue<int64_t>(bytes),
                 .invalid_bytes = ConsumeValue<int64_t>(bytes)};
  file.digest = bytes.substr(0, bytes.find('\n'));
  bytes.remove_prefix(file.digest.size() + 1);
  while (!bytes.empty()) file.parts.push_back(ConsumeValue<FilePart>(bytes));
  return file;
}

}  // namespace

InputFile ScanRecordFile(const fs::path& path, int64_t part_bytes,
                         const std::function<void()>& report_activity) {
  // Hashing concurrently reads a large file from the disk only once.
  std::future<std::string> digest = std::async(
      std::cmp_less(fs::file_size(path), part_bytes) ? std::launch::deferred : std::launch::async,
      [&] { return HashFile(path, -1, report_activity); });
  std::vector<FilePart> parts = ListRecordParts(path, part_bytes, report_activity);
  return {path, digest.get(), std::move(parts)};
}

std::vector<InputFile> ScanFiles(const DataCache& cache, const std::vector<fs::path>& paths,
                                 std::string_view scanner_key, const FileScanner& scan) {
  const PreparationOptions& options = cache.options();
  std::vector<InputFile> files(paths.size());
  std::vector<std::unique_ptr<Claim>> claims(paths.size());  // Of the files being waited for.
  std::atomic<int64_t> done_count = 0;
  const std::function<void()> report_progress = [&] {
    cache.ReportProgress("reading the data files", (done_count + 0.5) / std::ssize(paths));
  };
  const auto try_file = [&](int64_t index, JobTurn&) {
    const fs::path& path = paths[index];
    // The file name selects the format.
    const std::string kind =
        std::format("{} {} {}", scanner_key, options.part_bytes, path.filename().string());
    std::unique_ptr<Claim> claim = std::move(claims[index]);
    const auto scan_under_claim = [&] {
      // Waiting for a claim is useful only if its holder stores the result.
      if (std::error_code error; fs::file_size(path, error) >= kMinClaimedBytes && !error &&
                                 CanMemoize(path, cache.memo_directory())) {
        if (!claim) {
          claim = std::make_unique<Claim>(
              cache.GetEntryPath("scan", kind + fs::absolute(path).string()));
        }
        if (!claim->TryAcquire()) throw ClaimUnavailable();
      }
      return SerializeScan(scan(path, options.part_bytes, report_progress));
    };
    std::error_code ignored;
    const fs::file_time_type modification_time = fs::last_write_time(path, ignored);
    try {
      files[index] =
          ParseScan(path, MemoizeByFile(path, kind, cache.memo_directory(), scan_under_claim));
    } catch (const ClaimUnavailable&) {
      claims[index] = std::move(claim);
      return false;
    }
    files[index].modification_time = modification_time;
    ++done_count;
    return true;
  };
  RunParallelJobs(cache, std::ssize(paths), try_file);
  return files;
}

}  // namespace baton
