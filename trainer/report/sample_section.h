// The report section that shows the model's memory and attention on one sample.
#pragma once

#include "trainer/report/page.h"
#include "trainer/store/trained_model.h"

namespace baton {

// Runs the model on `question`, and returns its answer, the change of the memory state in
// each segment, and the attention weights that write and read the memory.
Section MakeSampleSection(const TrainedModel& trained, const Question& question);

}  // namespace baton
