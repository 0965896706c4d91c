#include "trainer/eval/eval_length.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "data/options.h"
#include "trainer/config/value_types.h"

namespace baton {

std::vector<EvalLength> ParseEvalLengths(std::string_view text, int64_t default_sample_count) {
  std::vector<EvalLength> lengths;
  for (const std::string_view part : SplitLengthList(text)) {
    const size_t colon = part.find(':');
    EvalLength entry{ParseSampleLength(part.substr(0, colon)), default_sample_count};
    if (colon != std::string_view::npos) {
      entry.sample_count = ParseValue(MakeIntegerType(1, 1'000'000), Trim(part.substr(colon + 1)),
                                      "the samples after a length's colon: ");
    }
    const auto duplicate = std::ranges::find(lengths, entry.length, &EvalLength::length);
    if (duplicate == lengths.end()) {
      lengths.push_back(entry);
    } else if (*duplicate != entry) {
      throw UserError("the length {} is given two numbers of samples", FormatLength(entry.length));
    }
  }
  return lengths;
}

int64_t ChooseSampleCount(const std::string& task, int64_t length, int64_t requested_count,
                          int64_t fitting_count) {
  const bool repeats_are_identical =
      task == "text" || task == "records" || (length == 0 && IsStoryTask(task));
  return fitting_count == 0 || repeats_are_identical ? std::min(fitting_count, requested_count)
                                                     : requested_count;
}

}  // namespace baton
