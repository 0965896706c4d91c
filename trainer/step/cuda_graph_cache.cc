#include "trainer/step/cuda_graph_cache.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/logging.h"

namespace baton {

CudaGraphCache::CudaGraphCache(const Model& model, const StreamPool& streams,
                               const CudaGraphLimits& limits)
    : model_(model),
      streams_(streams),
      limits_(limits),
      shared_pool_(model.device(), limits.is_reserved ? limits.shared_pool_bytes : 0) {}

bool CudaGraphCache::MarkAsWarm(const CellSignature& signature) {
  // A graph has at least one layer, so a larger set has mostly signatures without a graph.
  if (std::ssize(warm_signatures_) > 2 * limits_.max_layer_count) warm_signatures_.clear();
  return warm_signatures_.insert(signature).second;
}

int64_t CudaGraphCache::FindFreeSlot(const CellSignature& signature) {
  const auto is_free = [](const auto& slot) { return slot.use_count() == 1; };
  for (auto entry = entries_.lower_bound({signature, 0});
       entry != entries_.end() && entry->first.first == signature; ++entry) {
    if (is_free(slots_[entry->first.second])) return entry->first.second;
  }
  const int64_t slot_index = std::ranges::find_if(slots_, is_free) - slots_.begin();
  if (slot_index == slot_count())
    slots_.push_back(std::make_shared<GraphMemoryPool>(
        model_.device(), limits_.is_reserved ? limits_.slot_bytes : 0));
  return slot_index;
}

CudaGraphCache::Lease CudaGraphCache::Acquire(const CellSignature& signature,
                                              std::span<const PackedBatch> batches) {
  const int64_t slot_index = signature.requires_grad ? FindFreeSlot(signature) : kNoSlot;
  Entry& entry = entries_[{signature, slot_index}];
  if (!entry.graph) {
    entry.graph = std::make_unique<CellGraph>(model_, streams_, signature, batches);
    ++capture_count_;
    VLOG(2) << "capturing graph " << graph_count() << ": slot_index=" << slot_index
            << " batch_size=" << batches[0].batch_size
            << " row_count=" << batches[0].embedding_indices.size(0);
  }
  entry.last_use = ++use_count_;
  if (slot_index == kNoSlot) return {*entry.graph, shared_pool_, shared_pool_};
  // Deferred jobs outlive later backward passes, so their operands must stay in the slot.
  GraphMemoryPool& slot = *slots_[slot_index];
  return {*entry.graph, slot, signature.defers_weight_grads ? slot : shared_pool_,
          slots_[slot_index]};
}

void CudaGraphCache::EvictGraphs() {
  std::vector<decltype(entries_)::iterator> entries;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) entries.push_back(entry);
  std::ranges::sort(entries, std::greater(), [](auto entry) { return entry->second.last_use; });
  int64_t layer_count = 0;
  for (const auto& entry : entries) {
    const CellSignature& signature = entry->first.first;
    layer_count +=
        (signature.layer_end - signature.layer_begin) * std::ssize(signature.batch_shapes);
    if (layer_count > limits_.max_layer_count) entries_.erase(entry);
  }
}

}  // namespace baton
