// Runs numbered jobs on a rank's threads, where other processes may hold a job's claim.
#pragma once

#include <cstdint>
#include <functional>

#include "data/shards/data_cache.h"

namespace baton {

// Lets the jobs of one group run a section one at a time, in the order in which they started.
class JobTurn {
 public:
  virtual ~JobTurn() = default;
  // Waits until each earlier job of the group has run its section or ended. Call it at most once.
  virtual void RunInOrder(const std::function<void()>& section) = 0;
};

// Calls try_job() for each index in [0, job_count) until it has returned true. A job returns false
// if another process is working on it.
//
// get_group(index) is equal for consecutive jobs that read one stream, such as a compressed file.
// They start in ascending order. Where there are enough groups, ranks and threads start in
// different ones. By default, each job is a group.
//
// If jobs throw, the error with the lowest index is rethrown, after all lower jobs have finished.
// So the error does not depend on the number of threads and processes. An exception that is not a
// std::exception, such as a stop request, cancels all jobs that have not started.
void RunParallelJobs(const DataCache& cache, int64_t job_count,
                     const std::function<bool(int64_t index, JobTurn& turn)>& try_job,
                     const std::function<int64_t(int64_t index)>& get_group = std::identity());

}  // namespace baton
