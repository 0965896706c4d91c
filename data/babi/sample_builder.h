// Builds BABILong samples by inserting a story's statements (S) between sentences of noise (n):
//
//   [BOS] n n S1 n n n S2 S3 n n | question [GEN] | answer [EOS]
//   <------ context_length ----->                  <-- labels -->
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "base/random.h"
#include "data/babi/story_items.h"
#include "data/corpus/corpus.h"
#include "data/scoring/question.h"

namespace baton {

class SampleBuilder {
 public:
  // `corpus` is the noise. Statements are inserted only within `fact_range` of it.
  SampleBuilder(std::shared_ptr<const Corpus> corpus, FractionRange fact_range)
      : corpus_(std::move(corpus)), fact_range_(fact_range) {}

  // Returns exactly `context_length` tokens of context followed by the question. A length of 0
  // gives the story without noise. The noise starts at a random sentence and is truncated to fit.
  // The statements keep their order, and each goes into a uniformly drawn gap between sentences or
  // at either end. With `decoy_probability` per noise token, a decoy of up to half of a random
  // statement of `items` overwrites the noise, which does not move any fact.
  Sample BuildPrompt(const StoryItemSet& items, const StoryItem& item, int64_t context_length,
                     Rng& rng, double decoy_probability = 0, bool varies_separators = false) const;
  // Returns the prompt followed by the answer as labels. If `items` were tokenized with varied
  // separators, half of the samples use line breaks, as far as there is noise to shorten.
  Sample BuildTrainingSample(const StoryItemSet& items, const StoryItem& item,
                             int64_t context_length, Rng& rng, double decoy_probability = 0) const;
  // Returns the prompt and its target for evaluation, without decoys or varied separators.
  Question BuildQuestion(std::string_view task, const StoryItemSet& items, const StoryItem& item,
                         int64_t context_length, Rng& rng) const;

 private:
  std::shared_ptr<const Corpus> corpus_;
  FractionRange fact_range_;
};

}  // namespace baton
