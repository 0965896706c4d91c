// Heat maps of the attention that writes and reads the memory.
#pragma once

#include <vector>

#include "trainer/report/memory_trace.h"
#include "trainer/report/page.h"
#include "trainer/store/trained_model.h"

namespace baton {

// Appends each map that `trace` of `sample` has, or else a paragraph that says why it is missing.
void AddAttentionMaps(const TrainedModel& trained, const Sample& sample, const MemoryTrace& trace,
                      std::vector<ReportBlock>& blocks);

}  // namespace baton
