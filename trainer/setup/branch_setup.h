// The model of a branch: its checkpoint's backbone and tokenizer, with the memory, the tuning and
// the segment length of its own config.
#pragma once

#include "trainer/setup/model_setup.h"

namespace baton {

// Returns `stored` with `config`, after KeepStoredDefaults(). Throws a UserError if `config`
// describes another backbone or tokenizer. What a new run derives from its config is derived again:
//   - The position count of a backbone that was trained from scratch, if that is too small or, with
//     learned positions, if the memory has other numbers of tokens around the text.
//   - model.segment = auto, if the stored length doesn't fit a pretrained backbone's positions.
//   - An encoder's classes, if the training data has an answer that is none of the stored ones.
// It records progress in `activity`, and throws StopRequestedError after a stop request.
ModelSetup MakeBranchSetup(const ModelSetup& stored, Config config, RankActivity& activity);

}  // namespace baton
