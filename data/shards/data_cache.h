// The directory of prepared data, which the ranks of a job and concurrent jobs fill together.
//
// Preparation uses no collectives. Every rank runs the same code and asks for the same entries; an
// entry is built by whoever claims it first (claim.h), and the others build other entries or wait.
// A host that does not share the directory finds no claims, and builds everything itself.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace baton {

class MappingPool;

// Ends the message of an error in writing the cache.
inline constexpr std::string_view kCacheHint = "set data.cache or BATON_CACHE to another directory";

// A rank's role in the preparation of data.
struct PreparationOptions {
  int rank = 0;
  int world_size = 1;
  int thread_count = 1;
  // Called many times per second, from any thread but never concurrently. An empty `title` only
  // reports that the rank is alive. May throw to cancel the preparation.
  std::function<void(std::string_view title, double fraction_done)> report_progress;
  // The approximate input size of a shard. Samples and fingerprints do not depend on it.
  int64_t part_bytes = 4 << 20;
};

// Cheap to copy. All methods are thread-safe.
class DataCache {
 public:
  DataCache() : DataCache(std::filesystem::path()) {}
  explicit DataCache(std::filesystem::path directory, PreparationOptions options = {});

  const std::filesystem::path& directory() const { return state_->directory; }
  // For MemoizeByFile.
  std::filesystem::path memo_directory() const { return directory() / "index"; }
  const PreparationOptions& options() const { return state_->options; }
  const std::shared_ptr<MappingPool>& mapping_pool() const { return state_->mapping_pool; }

  // Calls options().report_progress, so it may throw. A loop that can take seconds must call it.
  void ReportProgress(std::string_view title = {}, double fraction_done = 0) const;

  // Returns directory(), or a temporary directory that lasts as long as this cache if that is
  // read-only. Derived entries go there, since they can depend on a checkpoint.
  std::filesystem::path GetWritableDirectory() const;
  // Returns the path of the entry for `key`, which may have any length. `kind` is its extension.
  std::filesystem::path GetEntryPath(std::string_view kind, std::string_view key) const;

  // Returns compute(), or its stored result. `key` must name everything that the result depends
  // on, such as a ShardSet's key(), and the version of the code that computes it.
  std::string Memoize(std::string_view key, const std::function<std::string()>& compute) const;

 private:
  struct State {
    ~State();

    std::filesystem::path directory;
    PreparationOptions options;
    std::shared_ptr<MappingPool> mapping_pool;
    std::mutex mutex;  // For options.report_progress and temporary_directory.
    std::filesystem::path temporary_directory;
  };

  std::shared_ptr<State> state_;
};

}  // namespace baton
