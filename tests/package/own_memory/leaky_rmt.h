#pragma once

#include "model/memories/rmt.h"

// An RMT whose next state is the mean of its previous state and the segment's output.
class LeakyRmt : public baton::Rmt {
 public:
  using Rmt::Rmt;

  void AfterSegment(const at::Tensor& suffix, const baton::MemoryState& state,
                    baton::MemoryState& next_state) const override {
    next_state[0] = (state[0] + suffix) / 2;
  }
};
