// The dataset splits. There is no validation split: validation data is held out from kTrain.
#pragma once

namespace baton {

enum class Split { kTrain, kTest };

constexpr const char* GetSplitName(Split split) {
  return split == Split::kTrain ? "train" : "test";
}

}  // namespace baton
