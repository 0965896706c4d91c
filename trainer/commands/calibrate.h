// Corrects the planner's cost model by timing a few real cells on one rank.
#pragma once

#include "trainer/plan/cost_model.h"
#include "trainer/setup/model_setup.h"
#include "trainer/setup/runtime.h"

namespace baton {

// Times the optimizer step and inner segments of 1, 4, 16, ... samples, up to `max_sample_count` or
// for a few seconds, and adds the times to `cost_model`. The segments have a label at every token
// if most of the last stage's samples do. Throws a UserError if one sample doesn't fit the device.
void CalibrateCostModel(const ModelSetup& model_setup, const Runtime& runtime,
                        const ModelFootprint& footprint, int max_sample_count,
                        ComputeCostModel& cost_model);

}  // namespace baton
