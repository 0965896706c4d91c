// Metrics that compare a generated text with the expected one. Each is from 0 to 1, and reads
// invalid UTF-8 as U+FFFD.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace baton {

// The token F1 of SQuAD 2.0's evaluation script. The tokens are the whitespace-separated words,
// after lower-casing and removing ASCII punctuation and articles. Two texts without tokens score 1.
double ComputeTokenF1(std::string_view target, std::string_view output);

// The ROUGE-L F-measure of Python's `rouge_score`, without a stemmer. The tokens are the runs of
// ASCII letters and digits, after lower-casing. A text without tokens scores 0. Takes memory in
// proportion to the sum of the token counts, and time in proportion to their product.
double ComputeRougeL(std::string_view target, std::string_view output);

// RULER's score: the fraction of `expected_items` that are substrings of `output`, ignoring case.
// `expected_items` must not be empty.
double ComputeRecall(std::span<const std::string> expected_items, std::string_view output);

// Returns true if the first distinct items in `output` are `expected_items`, in any order. These
// must all be numbers, all UUIDs or all upper-case names of one length, and an item of `output` is
// any text of the same form.
bool StartsWithItems(std::span<const std::string> expected_items, std::string_view output);

}  // namespace baton
