// Stores the results of an unfinished evaluation, so that rerunning the same command resumes it.
#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <map>

#include "dist/world/world.h"
#include "trainer/eval/sample_result.h"

namespace baton {

// Each rank appends to its own file, DIGEST.RANDOM.part. If that fails, the evaluation continues
// without a cache.
class EvalCache {
 public:
  // Collective. Loads the results that earlier processes stored in `directory` under `digest`,
  // which must cover every input that determines them. An empty `digest` disables the cache.
  // Ignores the results for which `is_usable`, if set, returns false.
  EvalCache(const World& world, std::filesystem::path directory, std::string digest,
            const std::function<bool(const SampleResult&)>& is_usable = {});

  // Returns true if an earlier process stored the result of sample `id`.
  bool Contains(SampleId id) const { return cached_results_.contains(id); }
  // Writes `results` to this rank's file and flushes it.
  void Append(std::span<const SampleResult> results);
  // Returns the results of entry `entry_index`, from the cache and from `new_results`, sorted by
  // sample index. It moves them out of the cache, so call it once for each entry.
  std::vector<SampleResult> MergeResults(int64_t entry_index,
                                         const std::vector<SampleResult>& new_results);
  // Returns the path prefix of this evaluation's BatchSnapshot files; "" if the cache is disabled.
  std::string GetSnapshotPrefix() const {
    return digest_.empty() ? "" : (directory_ / digest_).string();
  }
  // Deletes the partial results and snapshots of all ranks. Call it when the evaluation is
  // complete.
  void RemoveFiles() const;

 private:
  // Returns the files in `directory_` whose names start with `digest_` and end with `extension`.
  std::vector<std::filesystem::path> ListFiles(std::string_view extension) const;

  std::filesystem::path directory_;
  std::string digest_;
  std::map<SampleId, SampleResult> cached_results_;
  std::ofstream file_;
};

}  // namespace baton
