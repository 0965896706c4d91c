// Looks into the table of memory kinds. memory.h and memory_options.h declare the other functions.
#pragma once

#include <map>
#include <string>

#include "model/architecture.h"
#include "model/hooks/memory_spec.h"
#include "model/memory_options.h"

namespace baton {

// Returns the spec of each kind in options.kind, except for none and xl, which have no weights.
std::map<std::string, MemorySpec> GetMemorySpecsByKind(const MemoryOptions& options,
                                                       const Architecture& backbone);

}  // namespace baton
