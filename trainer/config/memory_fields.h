// The config values that depend on the registered memories: their kinds, and the keys that they
// declare.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "trainer/config/field.h"
#include "trainer/config/value_types.h"

namespace baton {

// One of ListMemoryKinds(), or several joined by commas. Their order is kept.
ValueType<std::string> MakeMemoryKindsType();

// A count, false for 0, or true for kDefaultSinkCount.
ValueType<int64_t> MakeSinkCountType();

// Returns a field for each distinct MemoryKey of all kinds. They read and write `options`, which
// must outlive them. None may have the key of one of `builtin_fields`.
std::vector<ConfigField> BindDeclaredMemoryFields(MemoryOptions& options,
                                                  const std::vector<ConfigField>& builtin_fields);

// Returns a message for each of `keys` that only memories that `config` doesn't use declare.
std::vector<std::string> DescribeUnusedMemoryKeys(Config config, const std::set<std::string>& keys);

}  // namespace baton
