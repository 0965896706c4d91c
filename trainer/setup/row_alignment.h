// Matches the rows of a weight that mean the same in a checkpoint's model and in a branch's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/model.h"

namespace baton {

// `count` rows that start at `stored_begin` in the checkpoint, and at `begin` in the branch.
struct RowRange {
  int64_t stored_begin = 0, begin = 0, count = 0;
};
using RowRanges = std::vector<RowRange>;

int64_t CountRows(const RowRanges& ranges);

// Returns true if both models' memories have as many tokens before the text, and as many after it.
bool HaveSameMemoryPositions(const ModelSpec& first, const ModelSpec& second);

// For learned position embeddings: matches the leading rows of each part of a segment. From 1 to 2
// tokens of RMT, with a segment length of 3:
//
//   stored   P0     T0 T1 T2 S0
//   branch   P0 new T0 T1 T2 S0 new
RowRanges AlignPositions(const ModelSpec& stored_spec, const ModelSpec& spec);

// For a classifier's weight and bias: matches the rows by class name.
RowRanges AlignClasses(const std::vector<std::string>& stored_classes,
                       const std::vector<std::string>& classes);

}  // namespace baton
