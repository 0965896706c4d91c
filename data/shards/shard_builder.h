// Opens the shards of a ShardSet, and builds those that are missing.
#pragma once

#include <vector>

#include "data/shards/shard_set.h"

namespace baton {

// Returns one file per input. Its summary is the ShardHeader, followed by the result of `encode`.
std::vector<CacheFile> OpenOrBuildShards(const DataCache& cache, const ShardSettings& settings,
                                         const std::vector<ShardInput>& inputs,
                                         const ShardSet::Encoder& encode,
                                         const ShardSet::Loader& load);

}  // namespace baton
