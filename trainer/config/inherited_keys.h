// The keys that a branch takes from its checkpoint, so that its config needs only what changes.
#pragma once

#include <string_view>

#include "trainer/config/config.h"

namespace baton {

// Returns true if `key` describes the backbone or its tokenizer, which a branch can't change.
bool IsBackboneKey(std::string_view key);

// Gives these keys their values in `stored`, unless `requested` sets them explicitly:
//   the backbone's keys                      also if they are set to auto
//   model.memory.kind, model.tuning.kind
//   the other model.tuning keys              if model.tuning.kind is then the same
//   the other model.memory keys              if model.memory.kind is then the same. If two lists of
//                                            kinds only overlap, those with ChangePolicy::kModel.
void InheritModelKeys(Config stored, Config& requested);

}  // namespace baton
