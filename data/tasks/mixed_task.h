// Mixes the data sets of one task, such as the corpora of `text`, by weight.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "data/tasks/task.h"

namespace baton {

// Calls create_task(index) for each of `paths` in order, and returns a task in which each weight is
// that data set's share of the samples. A data set that does not fit a stage or a length is left
// out there. Adds the shares to context.digest. For a single path, returns its task and adds
// nothing. Excluding one data set's training items from another's evaluation is up to the caller.
//
// Validation repeats the samples of a data set that has too few for its share. Evaluation never
// repeats a sample, so it ends when one data set has run out.
std::unique_ptr<Task> CreateMixedTask(
    const PathMix& paths, TaskContext& context,
    const std::function<std::unique_ptr<Task>(int64_t path_index)>& create_task);

}  // namespace baton
