// Converts configs to text: YAML, the reference table, signatures and differences.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "trainer/config/field.h"

namespace baton {

// Returns the value as it is written after "key=", such as "4" or "[1, 2]".
std::string FormatFieldValue(const ConfigField& field);

// Returns BindStoredFields() as YAML that ParseConfig() reads back exactly.
std::string ToYaml(Config config);

// Returns ToYaml() for a digest that outlives a release. It omits each key that was added after
// such digests were first stored, if its value gives the behavior from before the key existed.
std::string ToDigestYaml(Config config);

// Returns a Markdown table of every key with its default, meaning and allowed values.
std::string FormatConfigReference();

// Returns "key=value" overrides for the keys that control evaluation or locate the data.
std::vector<std::string> GetEvaluationSettings(Config config);

// Returns true for keys about the hardware, data paths, checkpoints or evaluation.
bool IsEnvironmentKey(const std::string& key);

// Returns true if `key` has no effect on the evaluation of a trained model.
bool IsTrainingOnlyKey(const std::string& key);

// Returns for each stage a text with the config's values up to the end of that stage. A sweep's
// directories are named by it, so it must not change between releases. Keys of IsEnvironmentKey()
// are ignored unless they are in `extra_keys`.
std::vector<std::string> ComputeStageSignatures(Config config,
                                                const std::set<std::string>& extra_keys);

// One key with different values in two configs.
struct ConfigDifference {
  std::string key;
  std::string before;
  std::string after;
  ChangePolicy change_policy;
  int64_t first_stage = 0;  // The first stage, from 0, whose value differs.

  std::string ToString() const;
};

// Returns the keys whose values differ, in declaration order. A key that a memory declares counts
// only if both configs use it.
std::vector<ConfigDifference> CompareConfigs(Config before, Config after);

}  // namespace baton
