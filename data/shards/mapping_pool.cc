#include "data/shards/mapping_pool.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace baton {
namespace {

constexpr int64_t kWindowBytes = 2 << 20;
constexpr int64_t kMaxResidentBytes = 32 << 20;
// Far below the default vm.max_map_count of 65,530.
constexpr size_t kMaxMappingCount = 4096;
// A read of this size requests all of its pages from the disk at once.
constexpr int64_t kMinPrefetchBytes = 8 << 10;

}  // namespace

struct MappingPool::Mapping {
  explicit Mapping(const std::string& path) {
    const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor >= 0) {
      size_bytes = lseek(descriptor, 0, SEEK_END);
      address = static_cast<char*>(mmap(nullptr, size_bytes, PROT_READ, MAP_SHARED, descriptor, 0));
    }
    const int error_number = errno;
    if (descriptor >= 0) close(descriptor);
    if (descriptor < 0 || address == MAP_FAILED) {
      throw UserError("cannot read the cache file {}: {}; run the command again to rebuild it",
                      path, std::strerror(error_number));
    }
    madvise(address, size_bytes, MADV_RANDOM);  // Disables readahead.
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { munmap(address, size_bytes); }

  char* address = nullptr;
  int64_t size_bytes = 0;
  std::vector<int64_t> resident_windows;
};

void MappingPool::Read(const std::string& path, int64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const int64_t count = std::min(std::ssize(out), kWindowBytes - offset % kWindowBytes);
    const std::shared_ptr<Mapping> mapping = AcquireWindow(path, offset);
    if (offset + count > mapping->size_bytes)
      throw UserError("the cache file {} was truncated; run the command again to rebuild it", path);
    if (count >= kMinPrefetchBytes) {
      const int64_t page_offset = offset % sysconf(_SC_PAGESIZE);
      madvise(mapping->address + offset - page_offset, count + page_offset, MADV_WILLNEED);
    }
    std::memcpy(out.data(), mapping->address + offset, count);
    out = out.subspan(count);
    offset += count;
  }
}

std::shared_ptr<MappingPool::Mapping> MappingPool::AcquireWindow(const std::string& path,
                                                                 int64_t offset) {
  const std::scoped_lock lock(mutex_);
  auto entry = mappings_.find(path);
  if (entry == mappings_.end()) {
    if (mappings_.size() == kMaxMappingCount) {
      ReleaseWindows();
      mappings_.clear();
    }
    entry = mappings_.emplace(path, std::make_shared<Mapping>(path)).first;
  }
  const std::shared_ptr<Mapping>& mapping = entry->second;
  const int64_t window = offset / kWindowBytes;
  if (std::ranges::contains(mapping->resident_windows, window)) return mapping;
  const int64_t window_bytes = std::min(kWindowBytes, mapping->size_bytes - window * kWindowBytes);
  if (resident_bytes_ + window_bytes > kMaxResidentBytes) ReleaseWindows();
  if (mapping->resident_windows.empty()) resident_mappings_.push_back(mapping);
  mapping->resident_windows.push_back(window);
  resident_bytes_ += window_bytes;
  return mapping;
}

void MappingPool::ReleaseWindows() {
  for (const std::shared_ptr<Mapping>& mapping : resident_mappings_) {
    madvise(mapping->address, mapping->size_bytes, MADV_DONTNEED);
    mapping->resident_windows.clear();
  }
  resident_mappings_.clear();
  resident_bytes_ = 0;
}

}  // namespace baton
