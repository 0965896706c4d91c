// The values of data.text and data.records: one path, or several with weights.
#pragma once

#include <string>
#include <vector>

#include "data/options.h"

namespace baton {

// Parses entries of the form PATH or PATH:WEIGHT, and makes the paths absolute. A single text is
// one path, unless it doesn't exist and its comma-separated entries do or are patterns. Throws a
// UserError for a repeated path or a weight that is not positive.
PathMix ParsePathMix(const std::vector<std::string>& texts);

// The inverse of ParsePathMix. A single path has no weight, and an empty mix is one empty text.
std::vector<std::string> FormatPathMix(const PathMix& paths);

}  // namespace baton
