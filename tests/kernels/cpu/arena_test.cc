#include "kernels/cpu/arena.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <iterator>
#include <map>
#include <set>

#include "base/random.h"

namespace baton::test {
namespace {

TEST(Arena, BlocksNeverOverlapAndMemoryIsReused) {
  constexpr size_t kRegionBytes = 1 << 20;
  Arena arena(kRegionBytes);
  Rng rng(1);
  std::map<char*, size_t> live_blocks;
  for (int step = 0; step < 20'000; ++step) {
    if (live_blocks.size() == 16) {
      const auto freed_block = std::next(live_blocks.begin(), rng.NextIndex(16));
      ASSERT_TRUE(arena.Free(freed_block->first));
      live_blocks.erase(freed_block);
    }
    const size_t size_bytes = rng.NextInt(1, kRegionBytes / 32);
    const auto [block, is_inserted] =
        live_blocks.emplace(static_cast<char*>(arena.Allocate(size_bytes)), size_bytes);
    ASSERT_TRUE(is_inserted);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block->first) % 64, 0);
    const auto is_disjoint = [](auto low, auto high) {
      return low->first + low->second <= high->first;
    };
    ASSERT_TRUE(block == live_blocks.begin() || is_disjoint(std::prev(block), block));
    ASSERT_TRUE(std::next(block) == live_blocks.end() || is_disjoint(block, std::next(block)));
  }
  for (const auto& [data, size_bytes] : live_blocks) arena.Free(data);
  EXPECT_FALSE(arena.Free(&rng));
  arena.Allocate(kRegionBytes);
  EXPECT_EQ(arena.region_count(), 1);
  arena.Allocate(1);
  EXPECT_EQ(arena.region_count(), 2);
}

TEST(Arena, ReusesFreeBlocksBeforeUnusedMemory) {
  Arena arena(4096);
  const auto fill_and_free = [&] {
    std::set<void*> blocks;
    for (int i = 0; i < 5; ++i) blocks.insert(arena.Allocate(1024));
    for (void* block : blocks) arena.Free(block);
    return blocks;
  };
  EXPECT_EQ(fill_and_free(), fill_and_free());
}

}  // namespace
}  // namespace baton::test
