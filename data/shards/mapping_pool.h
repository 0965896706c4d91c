// Reads cache files through memory mappings whose number and resident size are bounded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace baton {

// A file is mapped at its first read, and holds no descriptor. The pages that a read maps count as
// resident memory until they are released, and a fault can map a whole huge page. So the pool
// counts every window of that size that was read, and releases all of them at a limit. They remain
// in the page cache, which all processes share.
class MappingPool {
 public:
  // Fills `out` from byte `offset` of the file. Throws a UserError if it is missing. Thread-safe.
  void Read(const std::string& path, int64_t offset, std::span<std::byte> out);

 private:
  struct Mapping;

  // Returns the mapping of `path`, after counting the window that holds byte `offset`.
  std::shared_ptr<Mapping> AcquireWindow(const std::string& path, int64_t offset);
  void ReleaseWindows();

  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Mapping>> mappings_;
  std::vector<std::shared_ptr<Mapping>> resident_mappings_;
  int64_t resident_bytes_ = 0;  // An upper bound.
};

}  // namespace baton
