// A fixed-capacity hash table with linear probing, for the lookups of Bpe. Most lookups read one
// cache line, whereas std::unordered_map follows two or three pointers.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace baton {

// A value-initialized `Slot` has is_empty() == true.
template <typename Slot>
class FlatTable {
 public:
  explicit FlatTable(size_t max_size)
      : slots_(std::bit_ceil(2 * max_size + 2)), shift_(std::countl_zero(slots_.size()) + 1) {}

  // Returns the slot of the key with `hash` for which is_match(slot) holds, or else the empty slot
  // in which to store that key.
  template <typename Self, typename Predicate>
  auto& FindSlot(this Self& self, uint64_t hash, Predicate is_match) {
    size_t index = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15 >> self.shift_;
    while (!self.slots_[index].is_empty() && !is_match(self.slots_[index]))
      index = (index + 1) & (self.slots_.size() - 1);
    return self.slots_[index];
  }

 private:
  std::vector<Slot> slots_;
  int shift_;
};

}  // namespace baton
