// Generates stories like those of bAbI's qa1 to qa10, for runs without the bAbI files.
#pragma once

#include <vector>

#include "data/babi/story.h"
#include "data/split.h"

namespace baton {

// Returns a fixed set of stories with 10,000 training or 1,000 test questions. No story is in both
// splits. BabiSolver computes the answers from the text. Throws a UserError if `task_id` > 10.
std::vector<Story> GenerateStories(int task_id, Split split);

}  // namespace baton
