// A SHA-256 of input that is too large to read at every start. The result equals that of a Digest
// with the same input in the same order.
#pragma once

#include <format>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/digest.h"
#include "data/shards/data_cache.h"

namespace baton {

class DeferredDigest {
 public:
  DeferredDigest& Update(std::string_view bytes) {
    pending_bytes_ += bytes;
    return *this;
  }
  // Appends the bytes that `write` passes to its argument. `key` must identify them.
  void UpdateLazily(std::string_view key, std::function<void(Digest&)> write) {
    key_ += std::format("{} {}{}\n", pending_bytes_.size(), pending_bytes_, key);
    writers_.push_back([bytes = std::exchange(pending_bytes_, {}),
                        write = std::move(write)](Digest& digest) { write(digest.Update(bytes)); });
  }

  // Runs the writers only if `cache` lacks the result. Without any, it does not use the cache.
  std::string FinalizeHex(const DataCache& cache) const {
    const auto compute = [&] {
      Digest digest;
      for (const auto& write : writers_) write(digest);
      return digest.Update(pending_bytes_).FinalizeHex();
    };
    return writers_.empty() ? compute() : cache.Memoize("digest " + key_ + pending_bytes_, compute);
  }

 private:
  std::string key_;
  std::vector<std::function<void(Digest&)>> writers_;
  std::string pending_bytes_;  // The input after the last writer's.
};

}  // namespace baton
