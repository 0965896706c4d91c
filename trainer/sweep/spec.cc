#include "trainer/sweep/spec.h"

#include <yaml-cpp/yaml.h>

#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/config/parse.h"
#include "trainer/config/value_types.h"
#include "trainer/sweep/evaluation_spec.h"
#include "trainer/sweep/yaml_section.h"

namespace baton {
namespace {

// Returns nullopt if `name` is not a distribution's.
std::optional<Distribution> ParseDistribution(std::string_view name) {
  if (name == "uniform") return Distribution::kUniform;
  if (name == "log_uniform") return Distribution::kLogUniform;
  if (name == "whole") return Distribution::kUniformInteger;
  return std::nullopt;
}

class SpecReader {
 public:
  explicit SpecReader(std::string path) : path_(std::move(path)) {}

  SweepSpec Read(const YAML::Node& section) {
    std::string search = "grid";
    ForEachEntry(
        path_, section, {"vary", "search", "draws", "seeds", "ranks", "halving", "evaluate"},
        [&](const std::string& key, const YAML::Node& value) {
          if (key == "vary")
            ForEachEntry(path_, value, {}, [&](const std::string& name, const YAML::Node& values) {
              ReadAxis(name, values);
            });
          if (key == "search")
            search = ParseValue(MakeChoiceType({"grid", "random"}), ToFlowStyle(value));
          if (key == "draws")
            spec_.draw_count = ParseValue(MakeIntegerType(1, 1'000'000), ToFlowStyle(value));
          if (key == "seeds")
            spec_.seeds = ParseValue(MakeIndexListType(1'000'000), JoinScalars(value));
          if (key == "ranks")
            spec_.ranks_per_trial =
                static_cast<int>(ParseValue(MakeIntegerType(1, 4096), ToFlowStyle(value)));
          if (key == "halving") ReadHalving(value);
          if (key == "evaluate") ReadEvaluationSpec(path_, value, spec_);
        });
    if ((search == "random") != (spec_.draw_count > 0))
      throw UserError("{}: `search: random` and `draws` must be set together", path_);
    for (const SweepAxis& axis : spec_.axes) {
      if (axis.values.empty() && spec_.draw_count == 0)
        throw UserError("{}:{}: {}: a range needs `search: random`", path_, axis.line, axis.name);
    }
    return spec_;
  }

 private:
  // Reads true, false, or a map of options.
  void ReadHalving(const YAML::Node& section) {
    if (!section.IsMap() && !ParseValue(MakeBoolType(), ToFlowStyle(section))) return;
    HalvingSpec& halving = spec_.halving.emplace();
    if (!section.IsMap()) return;
    ForEachEntry(
        path_, section, {"keep", "after"}, [&](const std::string& key, const YAML::Node& value) {
          if (key == "keep")
            halving.keep_fraction = ParseValue(MakeRealType(0.01, 0.99), ToFlowStyle(value));
          if (key == "after")
            halving.segment_counts = ParseValue(MakeIndexListType(1'000'000), JoinScalars(value));
        });
  }

  // Reads one entry of `vary`, in one of three forms:
  //   train.lr: [1e-3, 3e-3]                   a list of values
  //   train.lr: {log_uniform: [1e-4, 1e-2]}    a range
  //   NAME: {LABEL: {key: value, ...}, ...}    named groups of overrides
  void ReadAxis(const std::string& name, const YAML::Node& values) {
    SweepAxis& axis =
        spec_.axes.emplace_back(SweepAxis{.name = name, .line = values.Mark().line + 1});
    if (values.size() == 0)
      throw UserError("expected a list of values, a range, or named settings");
    if (values.IsSequence()) {
      for (const YAML::Node& value : values)
        axis.values.push_back({value.IsScalar() ? value.Scalar() : ToFlowStyle(value),
                               {MakeValidatedOverride(name, value)}});
      return;
    }
    ForEachEntry(path_, values, {}, [&](const std::string& label, const YAML::Node& value) {
      const std::optional<Distribution> distribution = ParseDistribution(label);
      if (!distribution) {
        AxisValue& axis_value = axis.values.emplace_back(AxisValue{label});
        ForEachEntry(path_, value, {}, [&](const std::string& key, const YAML::Node& inner) {
          axis_value.overrides.push_back(MakeValidatedOverride(key, inner));
        });
        return;
      }
      if (values.size() != 1 || !value.IsSequence() || value.size() != 2)
        throw UserError("a range must be the only entry of its axis, as {}: [low, high]", label);
      const auto parse_bound = [&](int index) {
        MakeValidatedOverride(name, value[index]);
        return distribution == Distribution::kUniformInteger
                   ? ParseValue(MakeIntegerType(0, 1'000'000'000), ToFlowStyle(value[index]))
                   : ParseValue(
                         MakeRealType(distribution == Distribution::kUniform ? -1e9 : 1e-30, 1e9),
                         ToFlowStyle(value[index]));
      };
      axis.distribution = *distribution;
      std::tie(axis.low, axis.high) = std::minmax<double>({parse_bound(0), parse_bound(1)});
    });
  }

  std::string path_;
  SweepSpec spec_;
};

}  // namespace

SweepSpec ReadSweepSpec(const std::filesystem::path& path) {
  const YAML::Node root = LoadConfigFile(path);
  if (root.IsMap()) {
    for (const auto& entry : root) {
      if (ToLower(entry.first.Scalar()) == "sweep") return SpecReader(path).Read(entry.second);
    }
  }
  throw UserError("{} has no `sweep` section; see configs/sweeps/ for examples", path.string());
}

}  // namespace baton
