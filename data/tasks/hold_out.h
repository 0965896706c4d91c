// Splits off validation or test items by a hash of their text, so that duplicates stay together.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <ranges>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace baton {

// Returns how many of `unique_count` distinct hashes to hold out: about `fraction` of them, at
// least one and never all. `task` is for the error message.
inline int64_t CountHeldOutHashes(int64_t unique_count, std::string_view task, double fraction) {
  if (unique_count < 2)
    throw UserError("{} needs at least two different training items, one for validation", task);
  return std::clamp<int64_t>(std::llround(fraction * unique_count), 1, unique_count - 1);
}

// Removes from `items` and returns those with the CountHeldOutHashes() lowest hashes.
template <typename Item, typename HashFunction>
std::vector<Item> ExtractHoldOut(std::vector<Item>& items, std::string_view task, double fraction,
                                 HashFunction get_hash) {
  std::vector<uint64_t> hashes;
  hashes.reserve(items.size());
  for (const Item& item : items) hashes.push_back(std::invoke(get_hash, item));
  const std::set<uint64_t> unique_hashes(hashes.begin(), hashes.end());
  const uint64_t min_training_hash = *std::next(
      unique_hashes.begin(), CountHeldOutHashes(std::ssize(unique_hashes), task, fraction));
  std::vector<Item> held_out;
  std::vector<Item> all_items = std::exchange(items, {});
  for (auto&& [item, hash] : std::views::zip(all_items, hashes)) {
    std::vector<Item>& destination = hash >= min_training_hash ? items : held_out;
    destination.push_back(std::move(item));
  }
  return held_out;
}

}  // namespace baton
