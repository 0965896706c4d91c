// CAMELoT's config keys, and their values for a backbone.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/architecture.h"
#include "model/memory_options.h"

namespace baton {

struct CamelotSettings {
  static std::vector<MemoryKey> DeclareKeys();

  // Resolves each `auto`. Throws a UserError if `options` sets a key that its lookup doesn't use.
  CamelotSettings(const MemoryOptions& options, const Architecture& backbone);

  bool looks_up_by_query;
  int64_t slot_count;
  double similarity_threshold;
  std::vector<int64_t> layers;
  // Only for the lookup by query.
  int64_t neighbor_count;
  double score_offset;
  // For each of `layers`: by how many positions a retrieved key precedes its query.
  std::vector<int64_t> distances;
  std::string digest_text;  // For MemorySpec::settings_digest_text.
};

}  // namespace baton
