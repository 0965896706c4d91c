// Keeps the memory of a run, sweep or export of Baton 0.6.0 or earlier. In those releases:
//   xl had no attention sink                          model.memory.sink = 0
//   camelot had only the paper's form                 model.memory.lookup = key
//   slots, threshold and layers had fixed defaults    10000, 0.93 and all
//   armt ignored model.memory.layers                  moves to model.memory.ignored_layers
#pragma once

#include <set>
#include <string>

#include "trainer/config/config.h"

namespace baton {

// Interprets `config` as those releases did. Their defaults replace only keys that aren't explicit.
void ApplyLegacyMemoryDefaults(Config& config);

// If `requested` leaves the lookup by key that `stored` has, returns slots, threshold and layers to
// `auto` where they have that lookup's defaults and aren't in `explicit_keys`.
void ResetKeyLookupDefaults(const MemoryOptions& stored, const std::set<std::string>& explicit_keys,
                            MemoryOptions& requested);

// Gives each memory key that `requested` doesn't set explicitly its legacy default, if `stored` has
// that value. If `requested` repeats the layers that `stored` ignores, it ignores them too.
void KeepLegacyMemoryDefaults(const Config& stored, Config& requested);

// Rewrites the memory keys as those releases spelled them, if they had the same memory. The result
// is only for a digest or signature: it has the ignored layers in model.memory.layers.
void NormalizeMemoryForDigest(Config& config);

// Returns the values for which an omitted memory key stands in a digest or signature of `options`.
MemoryOptions MakeImpliedMemoryOptions(const MemoryOptions& options);

// Returns the key=value that selects the legacy form of the kind in `options`, or an empty string
// if it has that form already.
std::string FormatLegacyMemoryOverride(const MemoryOptions& options);

}  // namespace baton
