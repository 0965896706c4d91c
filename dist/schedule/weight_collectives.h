// The last pass of building a schedule with sharded weights (ZeRO-3): adding the all-gathers and
// reduce-scatters, which all ranks of the world must post in one order.
//
// The ranks' lists differ, with their samples' lengths and their positions in a pipeline. So the
// step is divided into rounds. A round gathers one layer, and each rank runs as many of its next
// actions as use that layer and have their inputs. If any was a backward pass, a reduce-scatter
// ends the round. With two layers, and samples of two segments and of one:
//
//   round       0     1     2     3     4     5     6     7
//   layer       0     1     0     1     1     0     1     0
//   rank 0      F0    F0    F1    F1    B1    B1    B0    B0
//   rank 1      F0    F0    .     .     B0    B0    .     .
//
// A round's all-gather is posted before the previous round's compute, and its reduce-scatter
// overlaps with the next round's. So a rank holds two layers' weights and two gradients. In a
// wavefront over P ranks, a rank is up to P - 1 rounds behind another, and holds P - 1 more weights
// or gradients.
#pragma once

#include <optional>
#include <span>

#include "dist/schedule/schedule.h"

namespace baton {

// Returns the lists of all groups, indexed by world rank. `group_schedules` are the results of
// BuildTrainingSchedule() with `are_weights_sharded`, for consecutive groups from rank 0.
// `is_wavefront` is true if it is for any of them. With `only_rank`, the other lists have only
// their kAllReduce, which saves memory.
Schedule InsertWeightCollectives(std::span<const Schedule> group_schedules, bool is_wavefront,
                                 std::optional<int> only_rank = std::nullopt);

}  // namespace baton
