// The second pass of building a schedule: adding sends and receives to any order of compute
// actions.
#pragma once

#include <vector>

#include "dist/schedule/compute_order.h"
#include "dist/schedule/schedule.h"
#include "dist/schedule/step_partition.h"

namespace baton {

// Adds a send and a receive wherever a state or its gradient crosses to another rank.
//
// Both get the time at which the data is produced, and each list is sorted by time. All lists are
// therefore subsequences of one global order, whose first unfinished entry can always run, so
// blocking messages cannot deadlock. Also, no message queues behind one whose data is produced
// later, as it would if each receive were placed directly before the cell that reads it.
Schedule InsertMessages(const StepPartition& partition, const std::vector<Timeline>& timelines);

}  // namespace baton
