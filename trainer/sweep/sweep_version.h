// A sweep keeps the config defaults with which it was started, so that its trials stay comparable.
#pragma once

namespace baton {

// sweep.json stores the number. Each version changes the defaults that its comment names, and a
// sweep of a lower version keeps the former ones.
enum class SweepVersion {
  kFirst = 1,              // Baton 0.5.0.
  kDependentDefaults = 2,  // See ApplyLegacyDefaults().
  kLoraTargets = 3,        // model.tuning.targets, which was qkv.
  kMemoryDefaults = 4,     // See config/legacy_memory.h.
  kSeparateDocuments = 5,  // data.join_documents.
  kCurrent = kSeparateDocuments,
};

}  // namespace baton
