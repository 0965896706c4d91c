// The options of an evaluation, declared once for the command line and for a sweep's `evaluate`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/eval/evaluate.h"

namespace baton {

struct EvalOption {
  enum class Kind {
    kFlag,    // The command line gives no value, which stands for `implied_value`.
    kValue,   // One value.
    kList,    // `set` appends one value.
    kOutput,  // A path to write. In a sweep it is `implied_value`, in a directory of each trial.
  };

  std::string key;   // In YAML, such as "blank_memory".
  std::string flag;  // On the command line, such as "--blank-memory".
  Kind kind = Kind::kValue;
  std::string help;
  // Throws a UserError for an invalid value.
  std::function<void(EvalRequest&, const std::string&)> set;
  // Returns the values with which `set` restores the option: none if it has its default.
  std::function<std::vector<std::string>(const EvalRequest&)> get;
  std::string implied_value;
  // The keys of earlier options.
  std::vector<std::string> excluded_keys, required_keys;
};

const std::vector<EvalOption>& ListEvalOptions();
// Throws a UserError that lists the keys if `key` is not one of them.
const EvalOption& FindEvalOption(const std::string& key);

// Throws a UserError if `request` sets an option with one that it excludes, or without one that it
// requires.
void CheckEvalOptionsAgree(const EvalRequest& request);

}  // namespace baton
