#include "data/corpus/corpus_source.h"

#include "base/environment.h"

namespace baton {
namespace fs = std::filesystem;

fs::path GetCacheDirectory(const DataOptions& options) {
  const std::string configured = options.cache_directory.empty()
                                     ? GetEnvironmentVariable("BATON_CACHE")
                                     : options.cache_directory;
  return configured.empty() ? GetUserCacheDirectory() / "baton" : fs::path(configured);
}

PathMix GetTextPaths(const DataOptions& options) {
  PathMix paths = options.text_paths;
  if (paths.empty()) paths.emplace_back(options.noise);
  return paths;
}

CorpusSource CorpusSource::ForNoise(const DataOptions& options) {
  return {.path = options.noise,
          .cache = DataCache(baton::GetCacheDirectory(options)),
          .version = options.version,
          .fields = options.fields};
}

CorpusSource CorpusSource::ForText(const DataOptions& options, int64_t path_index) {
  CorpusSource source = ForNoise(options);
  source.path = GetTextPaths(options)[path_index].path;
  source.is_verbatim = true;
  return source;
}

std::vector<CorpusSource> CorpusSource::ListRequired(const DataOptions& options) {
  std::vector<CorpusSource> sources;
  if (ReadsNoise(options)) sources.push_back(ForNoise(options));
  if (!HasTask(options.tasks, "text")) return sources;
  for (int64_t index = 0; index < std::ssize(GetTextPaths(options)); ++index)
    sources.push_back(ForText(options, index));
  return sources;
}

}  // namespace baton
