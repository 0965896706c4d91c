// The `sweep` section of a config file. docs/reference/sweeps.md describes its syntax.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/sweep/evaluation.h"

namespace baton {

// One value of an axis: a single key=value, or a named group of them.
struct AxisValue {
  std::string label;
  std::vector<std::string> overrides;  // Each is key=value.
};

// How a random search samples a range. The YAML names are uniform, log_uniform and whole.
enum class Distribution { kUniform, kLogUniform, kUniformInteger };

// One entry under `vary`: a list of values, or a numeric range (only for a random search).
struct SweepAxis {
  std::string name;
  std::vector<AxisValue> values;  // Empty for a range.
  double low = 0, high = 0;       // The range's bounds, inclusive.
  Distribution distribution = Distribution::kUniform;
  int line = 0;  // In the config file, for error messages.
};

// sweep.halving; see halving.h.
struct HalvingSpec {
  double keep_fraction = 0.5;           // Of the settings, at each boundary.
  std::vector<int64_t> segment_counts;  // Of the stages that end at a boundary. Empty for auto.
};

struct SweepSpec {
  std::vector<SweepAxis> axes;
  int64_t draw_count = 0;      // The points of a random search; 0 for a grid search.
  std::vector<int64_t> seeds;  // Empty: the base config's seed.
  int ranks_per_trial = 1;
  std::optional<HalvingSpec> halving;
  // Each trial's evaluations, with distinct names. The first one ranks the settings.
  std::vector<Evaluation> evaluations = {{.request = NormalizeRequest({.held_out = true})}};
};

// Parses the `sweep` section of the config file `path`. Throws UserError, with the line number.
SweepSpec ReadSweepSpec(const std::filesystem::path& path);

}  // namespace baton
