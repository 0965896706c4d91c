// The report of a sweep, or of several runs and sweeps.
#pragma once

#include "trainer/report/comparison.h"
#include "trainer/report/page.h"

namespace baton {

// Has the tables, the figures of each evaluation and metric, the curves, and a view of each trial.
// The title is left empty.
Report MakeStudyReport(const Comparison& comparison);

}  // namespace baton
