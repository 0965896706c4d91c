#include "kernels/runtime/prepared_weights.h"

#include "base/logging.h"
#include "kernels/runtime/cuda_graph.h"

namespace baton {

void PreparedWeightCache::Entry::RefreshIfStale() {
  // All views of the buffer share one version, which frozen weights must therefore ignore.
  const int64_t version = is_trainable ? source._version() : 0;
  if (prepared_version == version) return;
  prepare(source, copies);
  prepared_version = version;
}

void PreparedWeightCache::SetFormat(WeightFormat format) {
  CHECK(entries_.empty()) << "cannot change the weight format after " << entries_.size()
                          << " weights have been prepared";
  format_ = format;
}

const std::vector<at::Tensor>& PreparedWeightCache::GetCopies(const at::Tensor& source,
                                                              bool is_trainable,
                                                              PrepareFunction prepare) {
  const std::array<int64_t, 5> key = {reinterpret_cast<intptr_t>(source.const_data_ptr()),
                                      source.size(0), source.size(1), source.stride(0),
                                      reinterpret_cast<intptr_t>(prepare)};
  // A captured refresh would not run now, and would then run in every replay.
  if (source.is_cuda() && IsCapturing()) {
    CHECK(entries_.contains(key)) << "the weight " << source.sizes() << " at offset "
                                  << source.storage_offset() << " was not used before the capture";
    return entries_.at(key).copies;
  }
  Entry& entry = entries_.try_emplace(key, Entry{source, is_trainable, prepare}).first->second;
  entry.RefreshIfStale();
  return entry.copies;
}

void PreparedWeightCache::InvalidateCopies() {
  for (auto& [key, entry] : entries_) entry.prepared_version.reset();
}

void PreparedWeightCache::RefreshCopies() {
  for (auto& [key, entry] : entries_) entry.RefreshIfStale();
}

}  // namespace baton
