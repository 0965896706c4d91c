// Labels that distinguish an ablation or an easier test variant from the standard test.
#pragma once

#include <string>
#include <vector>

#include "trainer/eval/evaluate.h"
#include "trainer/store/trained_model.h"

namespace baton {

// Lists how the evaluation differs from the standard test, through the training config or an
// override, such as "blank memory, data.span=0-0.25". Returns "" for the standard test.
std::string DescribeVariant(const TrainedModel& trained, const EvalRequest& request);

// Returns DescribeVariant(), prefixed with the directories of `request.files` if there are any. A
// report groups evaluations by this string.
std::string DescribeConditions(const TrainedModel& trained, const EvalRequest& request);

}  // namespace baton
