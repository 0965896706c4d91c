#include "trainer/eval/eval_cache.h"

#include <algorithm>
#include <format>
#include <limits>
#include <random>

#include "base/files.h"
#include "trainer/ui/log.h"

namespace baton {

namespace fs = std::filesystem;

EvalCache::EvalCache(const World& world, fs::path directory, std::string digest,
                     const std::function<bool(const SampleResult&)>& is_usable)
    : directory_(std::move(directory)), digest_(std::move(digest)) {
  std::string lines;
  if (world.rank() == 0) {
    for (const fs::path& file : ListFiles(".part"))
      lines += ReadTextFile(file, std::numeric_limits<int>::max()) + "\n";
  }
  for (SampleResult& result : ParseSampleResults(world.Broadcast(lines))) {
    if (is_usable && !is_usable(result)) continue;
    const SampleId id = result.id();
    cached_results_[id] = std::move(result);
  }
  if (!cached_results_.empty()) Log("resuming after {} questions", cached_results_.size());
}

std::vector<fs::path> EvalCache::ListFiles(std::string_view extension) const {
  std::vector<fs::path> files;
  std::error_code ignored_error;
  for (const fs::path& file : fs::directory_iterator(directory_, ignored_error)) {
    if (!digest_.empty() && file.filename().string().starts_with(digest_) &&
        file.extension() == extension)
      files.push_back(file);
  }
  return files;
}

void EvalCache::Append(std::span<const SampleResult> results) {
  if (digest_.empty() || file_.fail()) return;
  if (!file_.is_open()) {
    std::error_code ignored_error;
    fs::create_directories(directory_, ignored_error);
    file_.open(directory_ / std::format("{}.{:08x}.part", digest_, std::random_device()()));
  }
  if (!(file_ << ToJsonLines(results) << std::flush))
    Log("cannot write in {}, so this can't be resumed", directory_.string());
}

std::vector<SampleResult> EvalCache::MergeResults(int64_t entry_index,
                                                  const std::vector<SampleResult>& new_results) {
  std::vector<SampleResult> results;
  std::ranges::copy_if(new_results, std::back_inserter(results), [&](const SampleResult& result) {
    return result.entry_index == entry_index;
  });
  for (auto it = cached_results_.lower_bound({entry_index, 0});
       it != cached_results_.end() && it->first.entry_index == entry_index; ++it)
    results.push_back(std::move(it->second));
  std::ranges::sort(results, {}, &SampleResult::sample_index);
  return results;
}

void EvalCache::RemoveFiles() const {
  std::error_code ignored_error;
  for (const char* extension : {".part", ".snapshot", ".tmp"}) {
    for (const fs::path& file : ListFiles(extension)) fs::remove(file, ignored_error);
  }
}

}  // namespace baton
