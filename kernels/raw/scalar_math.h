// element_math.h instantiated for scalars, for CUDA kernels and host code. Must stay C++20.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/raw/kernel_args.h"

namespace baton::scalar {

#define BATON_ELEMENT BATON_HOST_DEVICE inline

using Real = float;
using Bits = uint32_t;
using Mask = bool;

BATON_ELEMENT Real Broadcast(float x) { return x; }
BATON_ELEMENT Bits BroadcastBits(uint32_t x) { return x; }
template <int kBitCount>
BATON_ELEMENT Bits ShiftBitsRight(Bits x) {
  return x >> kBitCount;
}
BATON_ELEMENT Real Select(Mask mask, Real if_true, Real if_false) {
  return mask ? if_true : if_false;
}
BATON_ELEMENT Mask IsNegative(Real x) { return x < 0; }
BATON_ELEMENT Real SquareRoot(Real x) { return sqrtf(x); }
#ifdef __CUDA_ARCH__
BATON_ELEMENT Real Exp(Real x) { return __expf(x); }
BATON_ELEMENT Real Reciprocal(Real x) { return __fdividef(1.0F, x); }
#else
BATON_ELEMENT Real Exp(Real x) { return expf(x); }
BATON_ELEMENT Real Reciprocal(Real x) { return 1.0F / x; }
#endif

#include "kernels/raw/element_math.h"

#undef BATON_ELEMENT

}  // namespace baton::scalar
