// The list of a study's trials, and the page of each. They need no model.
#pragma once

#include "trainer/report/comparison.h"
#include "trainer/report/page.h"
#include "trainer/report/run_curves.h"

namespace baton {

// Each row links to the view whose id is the trial's name.
LinkedTable MakeTrialTable(const Study& study);

// The more trials the study has (`trial_count`), the fewer points and figures a view gets.
View MakeTrialView(const Study& study, const StudyTrial& trial, RunCurves curves,
                   size_t trial_count);

}  // namespace baton
