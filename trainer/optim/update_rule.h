// The interface of an optimizer's update rule, such as AdamW or Muon. A rule updates this rank's
// shards of the flat buffers. Gradient clipping and checkpoints are Optimizer's job.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/optim/step_settings.h"

namespace baton {

// The elements [begin, end) of a flat buffer.
struct ShardRange {
  int64_t begin = 0;
  int64_t end = 0;
};

// Values for consecutive weight elements.
struct BufferSlice {
  std::optional<int64_t> sharded_layer;  // Selects the buffer, as in Parameter.
  int64_t offset = 0;  // In that buffer, of the element that values[0] belongs to.
  at::Tensor values;   // 1-D
};

// One kind of optimizer state, such as AdamW's first moment, with a value for each weight element.
struct StateTensor {
  std::string name;                 // Checkpoints store it as "<weight name>/<name>".
  std::vector<BufferSlice> slices;  // Views of the rule's storage, which cover its shards.
};

class UpdateRule {
 public:
  virtual ~UpdateRule() = default;

  // Updates the master weights, compute copies and state of the rule's shards from the gradient
  // times the device scalar `grad_scale`, and zeroes that part of the gradient. If `grad_scale` is
  // NaN, it only zeroes the gradient. The weights that `settings` freezes must have a zero
  // gradient; they and their state are not modified. Never blocks the host for a GPU.
  virtual void UpdateWeights(const at::Tensor& grad_scale, const StepSettings& settings) = 0;

  // Returns views of all the rule's state, which starts at zero. The names and their order are the
  // same on all ranks, even if the shards are empty.
  virtual std::vector<StateTensor> ListStateTensors() const = 0;
};

}  // namespace baton
