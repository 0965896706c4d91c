// The `evaluate` part of a `sweep` section. docs/reference/sweep-evaluations.md describes it.
#pragma once

#include "trainer/sweep/spec.h"
#include "trainer/sweep/yaml_section.h"

namespace baton {

// Reads `section`, the value of sweep.evaluate in the file `path`, into `spec`.
void ReadEvaluationSpec(const std::string& path, const YAML::Node& section, SweepSpec& spec);

}  // namespace baton
