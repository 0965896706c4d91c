// The backbone file of a run with LoRA or an adapter. It holds the frozen weights once, instead of
// every checkpoint. A checkpoint records their digest, which depends on the values but not on the
// type in which a source stores them. The file holds nothing else, such as the tokenizer, that
// another release might derive differently from model.pretrained.
//
// The file is never modified, only replaced by a rename, so runs may share it through hard links.
#pragma once

#include <filesystem>
#include <string>

#include "trainer/store/checkpoint.h"

namespace baton {

// Writes the frozen weights of `source` to `path` atomically, and returns the digest. A different
// file at `path` is kept under another name. Records progress in `activity`, and throws
// StopRequestedError after a stop request.
std::string WriteBackboneFile(const std::filesystem::path& path, const ModelSpec& spec,
                              const WeightSource& source, RankActivity& activity);

// Verifies that `path` is the intact backbone file of `checkpoint`, if that has one, and otherwise
// writes it again from model.pretrained. Throws a UserError, and changes nothing, if its weights
// are unavailable or have changed.
void RepairBackboneFile(const std::filesystem::path& path, const CheckpointFile& checkpoint,
                        RankActivity& activity);

}  // namespace baton
