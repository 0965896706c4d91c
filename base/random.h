// Counter-based random numbers: a value depends only on its seed and its index, never on other
// generators or on the rank. The standard distributions are avoided because they vary by library.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace baton {

// Hashes a sequence of integers into one seed, applying SplitMix64's finalizer after each. The
// order matters. For example, DeriveSeed(seed, step, sample_index).
template <typename... Parts>
constexpr uint64_t DeriveSeed(Parts... parts) {
  uint64_t seed = 0;
  for (const uint64_t part : {static_cast<uint64_t>(parts)...}) {
    seed += part + 0x9e3779b97f4a7c15;
    seed = (seed ^ (seed >> 30)) * 0xbf58476d1ce4e5b9;
    seed = (seed ^ (seed >> 27)) * 0x94d049bb133111eb;
    seed ^= seed >> 31;
  }
  return seed;
}

// A random number generator whose i-th value is DeriveSeed(seed, i).
class Rng {
 public:
  explicit Rng(uint64_t seed) : seed_(seed) {}

  // Returns 64 random bits.
  uint64_t NextBits() { return DeriveSeed(seed_, counter_++); }
  // Returns a uniform integer in [0, count). `count` must be positive.
  int64_t NextIndex(int64_t count) { return static_cast<int64_t>(NextBits() % count); }
  // Returns a uniform integer in [low, high], including both ends.
  int64_t NextInt(int64_t low, int64_t high) { return low + NextIndex(high - low + 1); }
  // Returns a uniform value in [0, 1).
  double NextDouble() { return static_cast<double>(NextBits() >> 11) * 0x1p-53; }

 private:
  uint64_t seed_;
  uint64_t counter_ = 0;
};

}  // namespace baton
