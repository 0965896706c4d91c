// The text of the needle tasks, without a haystack. The facts and questions have the formats of
// Mohtashami and Jaggi (2023) and of RULER (Hsieh et al., 2024).
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "data/needles/needle_list.h"
#include "data/options.h"

namespace baton {

struct NeedleProblem {
  std::string instruction;  // Starts the context.
  // Each chain's facts must keep their order. The answer depends on the first chain only.
  std::vector<std::vector<std::string>> chains;
  std::string question;
  std::string answer_prefix;  // Follows the question, so that a pretrained model continues it.
  std::vector<std::string> expected_items;
};

// Draws a problem of the needle task `task`. `multikey` takes the first options.needle_count of
// `needles`. With `has_example`, the instruction of `variables` starts with a solved problem.
NeedleProblem DrawNeedleProblem(std::string_view task, const DataOptions& options, ValueSplit split,
                                const NeedleList& needles, bool has_example, Rng& rng);

}  // namespace baton
