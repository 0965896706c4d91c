// What a question contributes to --per-sample: its identity, its positions and its target's tokens.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/length.h"
#include "data/scoring/question.h"
#include "model/segment.h"
#include "trainer/eval/sample_result.h"

namespace baton {

// Returns the Question::content_hash of the generated question or text window `sample_index` of
// length `token_count`. It covers the text of the question, the target and the facts, but not the
// noise, so a story has the same hash with any tokenizer and segment length.
uint64_t HashGeneratedQuestion(const Question& question, const Tokenizer& tokenizer,
                               int64_t token_count, int64_t sample_index, bool is_held_out);

// Returns the result of `question` before the model has run.
SampleResult MakeUnscoredResult(const Question& question, SampleId id, Segmentation segmentation);

// Returns the tokens whose probability is that of the answer `question.target`: the labels that
// training would have. In the plain format they lack EOS, which needn't end an answer there. The
// result is empty for an unknown class.
std::vector<int32_t> GetTargetTokens(const Question& question, const SpecialTokens& special_tokens,
                                     const Tokenizer& tokenizer);

}  // namespace baton
