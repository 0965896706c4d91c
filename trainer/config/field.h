// The type-erased view of a config field, which parsing, overrides, help, YAML output and resuming
// all use. fields.cc declares each field once.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/config/config.h"

namespace baton {

// Whether a field may change after a run has started.
enum class ChangePolicy {
  kModel,        // It describes the weights, so a resume or an evaluation rejects another value.
  kFixed,        // It affects the training results, so a resume rejects another value.
  kLaterStages,  // A resume accepts other values for the stages that haven't started.
  kFree,         // A resume accepts another value, and reports it.
};

struct ConfigField {
  std::string key;
  std::string help;
  ChangePolicy change_policy;
  std::string expected_values;  // Such as "a whole number from 1 to 64, or auto".
  // A value is a list of texts: one for a scalar, and "name:value" for each entry of a map.
  // `set` throws a UserError for an invalid value. `set(get())` restores the value exactly.
  std::function<void(const std::vector<std::string>&)> set;
  std::function<std::vector<std::string>()> get;
  bool is_per_stage = false;
  bool is_real = false;  // The values are floating-point. Set only for per-stage fields.
  // For a MemoryKey, the memory kinds that declare it. Otherwise empty.
  std::vector<std::string> memory_kinds;

  // False for a MemoryKey that none of the memories of `config` declares, so that it has no effect.
  bool IsUsedBy(const Config& config) const;
};

// Returns all fields in declaration order. They read and write `config`, which must outlive them.
std::vector<ConfigField> BindFields(Config& config);

// Returns the fields that a checkpoint, a run or an export stores. They omit the keys of other
// memories, which the program that reads them may not have.
std::vector<ConfigField> BindStoredFields(Config& config);

}  // namespace baton
