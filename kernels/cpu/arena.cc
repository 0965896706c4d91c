#include "kernels/cpu/arena.h"

#include <sys/mman.h>

#include <new>

#include "base/logging.h"

namespace baton {
namespace {

constexpr size_t kAlignment = 64;

}  // namespace

void Arena::RegionDeleter::operator()(char* region) const { munmap(region, size_bytes); }

void* Arena::Allocate(size_t size_bytes) {
  CHECK(size_bytes > 0 && size_bytes <= region_bytes_)
      << "cannot allocate " << size_bytes << " bytes from regions of " << region_bytes_ << " bytes";
  size_bytes = (size_bytes + kAlignment - 1) / kAlignment * kAlignment;
  const std::scoped_lock lock(mutex_);
  if (free_blocks_by_size_.empty() || free_blocks_by_size_.rbegin()->first < size_bytes) {
    GrowFreeList(size_bytes);
  }
  const auto [block_bytes, start] = *free_blocks_by_size_.lower_bound({size_bytes, nullptr});
  RemoveFreeBlock(free_blocks_.find(start));
  if (block_bytes > size_bytes) AddFreeBlock(start + size_bytes, block_bytes - size_bytes);
  allocated_blocks_.emplace(start, size_bytes);
  return start;
}

bool Arena::Free(void* data) {
  const std::scoped_lock lock(mutex_);
  const auto block = allocated_blocks_.extract(data);
  if (block.empty()) return false;
  AddAndCoalesce(static_cast<char*>(data), static_cast<char*>(data) + block.mapped());
  return true;
}

void Arena::GrowFreeList(size_t size_bytes) {
  size_t missing_bytes = size_bytes;
  // A free block that ends at unused_tail_ only needs to be extended.
  if (auto last = free_blocks_.lower_bound(unused_tail_.data()); last != free_blocks_.begin()) {
    --last;
    if (last->first + last->second == unused_tail_.data()) missing_bytes -= last->second;
  }
  if (unused_tail_.size() < missing_bytes) {
    AddRegion();
    missing_bytes = size_bytes;
  }
  AddAndCoalesce(unused_tail_.data(), unused_tail_.data() + missing_bytes);
  unused_tail_ = unused_tail_.subspan(missing_bytes);
}

void Arena::AddAndCoalesce(char* start, char* end) {
  if (const auto next = free_blocks_.find(end); next != free_blocks_.end()) {
    end += next->second;
    RemoveFreeBlock(next);
  }
  if (auto previous = free_blocks_.lower_bound(start); previous != free_blocks_.begin()) {
    --previous;
    if (previous->first + previous->second == start) {
      start = previous->first;
      RemoveFreeBlock(previous);
    }
  }
  AddFreeBlock(start, end - start);
}

size_t Arena::region_count() const {
  const std::scoped_lock lock(mutex_);
  return regions_.size();
}

void Arena::AddRegion() {
  // The extra bytes prevent free blocks of adjacent regions from coalescing.
  const size_t size_bytes = region_bytes_ + kAlignment;
  void* region =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (region == MAP_FAILED) throw std::bad_alloc();
  madvise(region, size_bytes, MADV_HUGEPAGE);
  regions_.emplace_back(static_cast<char*>(region), RegionDeleter{size_bytes});
  unused_tail_ = {static_cast<char*>(region), region_bytes_};
}

void Arena::AddFreeBlock(char* start, size_t size_bytes) {
  free_blocks_.emplace(start, size_bytes);
  free_blocks_by_size_.emplace(size_bytes, start);
}

void Arena::RemoveFreeBlock(std::map<char*, size_t>::iterator free_block) {
  free_blocks_by_size_.erase({free_block->second, free_block->first});
  free_blocks_.erase(free_block);
}

}  // namespace baton
