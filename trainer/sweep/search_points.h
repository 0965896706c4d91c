// The combinations of axis values that a sweep trains.
#pragma once

#include "trainer/sweep/spec.h"

namespace baton {

using SearchPoint = std::vector<AxisValue>;  // One value per axis.

// Returns the draws of a random search, or the full grid with the last axis varying fastest.
// Throws a UserError if they give more trials than the limit.
std::vector<SearchPoint> ListSearchPoints(const SweepSpec& spec);

}  // namespace baton
