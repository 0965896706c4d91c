#include "data/shards/data_cache.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <format>
#include <utility>

#include "base/digest.h"
#include "data/shards/cache_file.h"
#include "data/shards/mapping_pool.h"

namespace baton {
namespace fs = std::filesystem;

DataCache::State::~State() {
  if (std::error_code ignored; !temporary_directory.empty())
    fs::remove_all(temporary_directory, ignored);
}

DataCache::DataCache(fs::path directory, PreparationOptions options)
    : state_(std::make_shared<State>(std::move(directory), std::move(options),
                                     std::make_shared<MappingPool>())) {}

void DataCache::ReportProgress(std::string_view title, double fraction_done) const {
  if (!options().report_progress) return;
  const std::scoped_lock lock(state_->mutex);
  options().report_progress(title, fraction_done);
}

fs::path DataCache::GetWritableDirectory() const {
  if (access(directory().c_str(), W_OK) == 0 || (errno != EACCES && errno != EROFS))
    return directory();
  const std::scoped_lock lock(state_->mutex);
  if (state_->temporary_directory.empty()) {
    std::string name = fs::temp_directory_path() / "baton-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) return directory();
    state_->temporary_directory = name;
  }
  return state_->temporary_directory;
}

fs::path DataCache::GetEntryPath(std::string_view kind, std::string_view key) const {
  // Change it when the layout of a CacheFile or a shard changes.
  constexpr std::string_view kFormatVersion = "1\n";
  const std::string name = Digest().Update(kFormatVersion).Update(key).FinalizeHex();
  return directory() / "shards" / name.substr(0, 2) /
         std::format("{}.{}", name.substr(2, 30), kind);
}

std::string DataCache::Memoize(std::string_view key,
                               const std::function<std::string()>& compute) const {
  return CacheFile::OpenOrBuild(*this, GetEntryPath("memo", key),
                                [&](CacheFileWriter&) { return compute(); })
      .summary();
}

}  // namespace baton
