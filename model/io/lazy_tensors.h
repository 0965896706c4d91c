// Finding, checking and reading the floating-point tensors of an external state dict.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "model/formats/state_dict.h"

namespace baton {

// Returns the name in `tensors` that equals `name` after any module prefix, or null.
const std::string* FindTensorName(const LazyStateDict& tensors, const std::string& name);

// Throws a UserError unless `tensor`, which is `name` in the file `path`, has a floating-point type
// and the shape `expected_shape`.
void RequireFloatTensor(const std::string& path, const std::string& name, const LazyTensor& tensor,
                        at::IntArrayRef expected_shape);

// Returns a host tensor of the stored type, which must be a floating-point one.
at::Tensor ReadFloatTensor(const LazyTensor& tensor);

}  // namespace baton
