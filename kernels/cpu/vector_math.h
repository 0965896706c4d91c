// raw/element_math.h instantiated for SIMD vectors, with loads and stores that convert types and
// handle partial vectors. Like all of Highway's per-target headers, it is compiled once per
// instruction set, hence the toggling include guard.
#if defined(BATON_KERNELS_CPU_VECTOR_MATH_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_VECTOR_MATH_H_
#undef BATON_KERNELS_CPU_VECTOR_MATH_H_
#else
#define BATON_KERNELS_CPU_VECTOR_MATH_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/raw/kernel_args.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#define BATON_ELEMENT HWY_INLINE HWY_MAYBE_UNUSED

using Bf16 = hwy::bfloat16_t;
using RealTag = hn::ScalableTag<float>;
using BitsTag = hn::RebindToUnsigned<RealTag>;
using Bf16Tag = hn::Rebind<Bf16, RealTag>;
using Real = hn::Vec<RealTag>;
using Bits = hn::Vec<BitsTag>;
using Mask = hn::Mask<BitsTag>;

// A constant, because the build disables the targets with scalable vectors (SVE and RVV).
inline constexpr int64_t kLanes = hn::MaxLanes(RealTag());

// These names must differ from Highway's, which argument-dependent lookup would also find.
BATON_ELEMENT Real Broadcast(float x) { return hn::Set(RealTag(), x); }
BATON_ELEMENT Bits BroadcastBits(uint32_t x) { return hn::Set(BitsTag(), x); }
template <int kBitCount>
BATON_ELEMENT Bits ShiftBitsRight(Bits x) {
  return hn::ShiftRight<kBitCount>(x);
}
BATON_ELEMENT Real Select(Mask mask, Real if_true, Real if_false) {
  return hn::IfThenElse(hn::RebindMask(RealTag(), mask), if_true, if_false);
}
BATON_ELEMENT Mask IsNegative(Real x) { return hn::RebindMask(BitsTag(), x < Broadcast(0.0F)); }
BATON_ELEMENT Real SquareRoot(Real x) { return hn::Sqrt(x); }
BATON_ELEMENT Real Reciprocal(Real x) { return Broadcast(1.0F) / x; }

// Returns e^x within a few ulps, as 2^n times a polynomial. It is exactly 0 for x < -87, so that
// masked scores contribute nothing and no denormals slow later operations. It saturates at e^87,
// and propagates NaN.
BATON_ELEMENT Real Exp(Real x) {
  // Adding this constant rounds to an integer, and leaves that integer plus the exponent bias in
  // the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  x = hn::IfThenElse(x > Broadcast(87.0F), Broadcast(87.0F), x);
  const Real rounded = hn::MulAdd(x, Broadcast(1.44269504F), Broadcast(kRounder));
  const Real n = rounded - Broadcast(kRounder);
  const Real r =
      hn::MulAdd(n, Broadcast(2.12194440e-4F), hn::MulAdd(n, Broadcast(-0.693359375F), x));
  Real series = hn::MulAdd(r, Broadcast(1.0F / 720), Broadcast(1.0F / 120));
  series = hn::MulAdd(r, series, Broadcast(1.0F / 24));
  series = hn::MulAdd(r, series, Broadcast(1.0F / 6));
  series = hn::MulAdd(r, series, Broadcast(0.5F));
  series = hn::MulAdd(r, series, Broadcast(1.0F));
  series = hn::MulAdd(r, series, Broadcast(1.0F));
  const Real power = hn::BitCast(RealTag(), hn::ShiftLeft<23>(hn::BitCast(BitsTag(), rounded)));
  return hn::IfThenZeroElse(x < Broadcast(-87.0F), series * power);
}

#include "kernels/raw/element_math.h"

// Returns {first, first + 1, ...}: the column index of each lane.
BATON_ELEMENT Bits GetColumnIndices(int64_t first) {
  return hn::Iota(BitsTag(), 0) + BroadcastBits(static_cast<uint32_t>(first));
}
BATON_ELEMENT float SumLanes(Real x) { return hn::ReduceSum(RealTag(), x); }

// Loads and stores take a lane count: AllLanes, or an integer below kLanes. The remaining lanes
// load as zero and are not stored.
struct AllLanes {};

BATON_ELEMENT Real Load(const float* source, AllLanes = {}) { return hn::LoadU(RealTag(), source); }
BATON_ELEMENT Real Load(const float* source, int64_t lane_count) {
  return hn::LoadN(RealTag(), source, lane_count);
}
BATON_ELEMENT Real Load(const Bf16* source, AllLanes = {}) {
  return hn::PromoteTo(RealTag(), hn::LoadU(Bf16Tag(), source));
}
BATON_ELEMENT Real Load(const Bf16* source, int64_t lane_count) {
  return hn::PromoteTo(RealTag(), hn::LoadN(Bf16Tag(), source, lane_count));
}
BATON_ELEMENT void Store(Real x, float* destination, AllLanes = {}) {
  hn::StoreU(x, RealTag(), destination);
}
BATON_ELEMENT void Store(Real x, float* destination, int64_t lane_count) {
  hn::StoreN(x, RealTag(), destination, lane_count);
}
BATON_ELEMENT void Store(Real x, Bf16* destination, AllLanes = {}) {
  hn::StoreU(hn::DemoteTo(Bf16Tag(), x), Bf16Tag(), destination);
}
BATON_ELEMENT void Store(Real x, Bf16* destination, int64_t lane_count) {
  hn::StoreN(hn::DemoteTo(Bf16Tag(), x), Bf16Tag(), destination, lane_count);
}
template <typename LaneCount>
BATON_ELEMENT void AddTo(Real x, float* destination, LaneCount lane_count) {
  Store(Load(destination, lane_count) + x, destination, lane_count);
}

// Returns x in the first `lane_count` lanes and `fill_value` in the others.
BATON_ELEMENT Real FillTail(Real x, AllLanes, Real /*fill_value*/) { return x; }
BATON_ELEMENT Real FillTail(Real x, int64_t lane_count, Real fill_value) {
  return hn::IfThenElse(hn::FirstN(RealTag(), lane_count), x, fill_value);
}

// Calls body(first, lane_count) for each vector of [0, size); the last may be partial. Mark the
// lambda with BATON_LAMBDA, which gives it the target's attributes and forces inlining.
#define BATON_LAMBDA HWY_ATTR __attribute__((always_inline))
template <typename Body>
BATON_ELEMENT void ForEachVector(int64_t size, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= size; first += kLanes) body(first, AllLanes());
  if (first < size) body(first, size - first);
}

// Calls body(T()), where T is the C++ type that corresponds to `type`.
template <typename Body>
BATON_ELEMENT void DispatchDataType(DataType type, const Body& body) {
  if (type == DataType::kBFloat16) {
    body(Bf16());
  } else {
    body(float());
  }
}

#undef BATON_ELEMENT

}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
