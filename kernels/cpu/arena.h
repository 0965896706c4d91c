// Host memory allocator for tensors that retains freed memory, so that a steady-state step causes
// no page faults. It uses best fit and coalesces adjacent free blocks, so shapes can vary without
// growing the total. Free lists per size would retain the peak of every size, and malloc returns
// large blocks to the operating system.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace baton {

// Thread-safe.
class Arena {
 public:
  // Maps address space in regions of `region_bytes`, a multiple of 64. Pages become resident only
  // when they are first touched.
  explicit Arena(size_t region_bytes) : region_bytes_(region_bytes) {}

  // Returns a block aligned to 64 bytes. Requires 0 < size_bytes <= region_bytes.
  void* Allocate(size_t size_bytes);
  // Returns false, and does nothing, if `data` was not allocated from this arena.
  bool Free(void* data);

  size_t region_count() const;

 private:
  struct RegionDeleter {
    size_t size_bytes;
    void operator()(char* region) const;
  };

  void AddRegion();
  // Moves memory from unused_tail_, or from a new region, into a free block of at least
  // `size_bytes`.
  void GrowFreeList(size_t size_bytes);
  // Adds [start, end) as a free block, merged with any adjacent free blocks.
  void AddAndCoalesce(char* start, char* end);
  void AddFreeBlock(char* start, size_t size_bytes);
  void RemoveFreeBlock(std::map<char*, size_t>::iterator free_block);

  size_t region_bytes_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<char, RegionDeleter>> regions_;
  // The never-allocated end of the newest region; used only if no free block is large enough.
  std::span<char> unused_tail_;
  std::unordered_map<void*, size_t> allocated_blocks_;  // Address -> size in bytes.
  std::map<char*, size_t> free_blocks_;                 // Address -> size in bytes.
  std::set<std::pair<size_t, char*>> free_blocks_by_size_;
};

}  // namespace baton
