// The sections about one run that need only its files. A trial's page has them too.
#pragma once

#include "trainer/config/config.h"
#include "trainer/report/page.h"
#include "trainer/report/run_curves.h"
#include "trainer/report/stored_evaluations.h"

namespace baton {

inline constexpr size_t kMaxCurvePointCount = 400;

// One figure per quantity, by step and with the stage boundaries. See DownsampleCurve() for
// `max_point_count`.
Section MakeCurvesSection(const RunCurves& curves, size_t max_point_count);

// For each evaluation: tables by task and length with the published results, and figures by
// length, depth, group and position in the segment.
std::vector<Section> MakeEvaluationSections(const EntriesByConditions& evaluations,
                                            const Config& config);

// Holds only a note if the run has no config.yaml.
Section MakeConfigSection(const RunDirectory& run);

}  // namespace baton
