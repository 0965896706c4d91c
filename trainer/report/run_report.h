// The parts of a report that load a run's model.
#pragma once

#include "trainer/report/page.h"
#include "trainer/report/report.h"
#include "trainer/report/stored_evaluations.h"

namespace baton {

// Collective. On rank 0, returns the evaluations of the run's best weights, and runs the default
// one if there is none. Without a checkpoint, returns those of the weights evaluated last.
EntriesByConditions LoadRunEvaluations(const World& world, const RunDirectory& run,
                                       const ReportRequest& request);

// Collective. On rank 0, returns the report of a single run, with an empty title.
Report MakeRunReport(const World& world, const RunDirectory& run, const ReportRequest& request);

}  // namespace baton
