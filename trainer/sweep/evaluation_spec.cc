#include "trainer/sweep/evaluation_spec.h"

#include <algorithm>

#include "trainer/config/describe.h"
#include "trainer/config/parse.h"
#include "trainer/config/value_types.h"
#include "trainer/eval/eval_options.h"

namespace baton {
namespace {

void ReadEvalOption(const EvalOption& option, const YAML::Node& value, EvalRequest& request) {
  if (option.kind == EvalOption::Kind::kOutput) {
    if (ParseValue(MakeBoolType(), ToFlowStyle(value))) option.set(request, option.implied_value);
  } else if (option.kind == EvalOption::Kind::kList && value.IsSequence() && value.size() > 0) {
    for (const YAML::Node& element : value) option.set(request, JoinScalars(element));
  } else {
    option.set(request, JoinScalars(value));
  }
}

// Reads one evaluation, which is called `name` unless `map` names it, and appends it to `spec`.
void ReadEvaluation(const std::string& path, const YAML::Node& map, std::string name,
                    SweepSpec& spec) {
  EvalRequest request;
  bool has_split = false;
  ForEachEntry(path, map, {}, [&](const std::string& key, const YAML::Node& value) {
    if (key == "name") {
      if (!name.empty()) throw UserError("the evaluation's key already names it {}", name);
      name = ParseEvaluationName(JoinScalars(value));
    } else if (IsOverrideArgument(key + "=")) {
      RefuseTrainingOnlyKeys({request.overrides.emplace_back(key + "=" + ToFlowStyle(value))});
    } else {
      ReadEvalOption(FindEvalOption(key), value, request);
      has_split = has_split || key == "split";
    }
  });
  if (!has_split) request.held_out = GeneratesSamples(request);
  try {
    if (std::ranges::contains(spec.evaluations, name, &Evaluation::name)) {
      throw UserError("another one has {}; give each its own `name`",
                      name.empty() ? "no name either" : "the name " + name);
    }
    spec.evaluations.push_back({name, NormalizeRequest(request)});
  } catch (const UserError& error) {
    throw UserError("the evaluation on line {}: {}", map.Mark().line + 1, error.what());
  }
}

// Returns true for a map from names to evaluations. No option has a map as its value, but a
// section of the config has.
bool IsMapOfEvaluations(const YAML::Node& section) {
  return section.IsMap() && std::any_of(section.begin(), section.end(), [](const auto& entry) {
           const std::string key = ToLower(entry.first.Scalar());
           return entry.second.IsMap() && key != "<<" && !IsOverrideArgument(key + "=");
         });
}

}  // namespace

void ReadEvaluationSpec(const std::string& path, const YAML::Node& section, SweepSpec& spec) {
  spec.evaluations.clear();
  if (section.IsSequence()) {
    if (section.size() == 0) throw UserError("the list has no evaluation");
    for (const YAML::Node& map : section) ReadEvaluation(path, map, "", spec);
  } else if (IsMapOfEvaluations(section)) {
    ForEachEntry(path, section, {}, [&](const std::string& name, const YAML::Node& map) {
      if (!map.IsMap())
        throw UserError("the other entries are named evaluations, so this one must be a map too");
      ReadEvaluation(path, map, ParseEvaluationName(name), spec);
    });
  } else {
    ReadEvaluation(path, section, "", spec);
  }
}

}  // namespace baton
