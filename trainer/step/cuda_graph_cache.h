// The captured cells of an executor, and their memory.
//
// A replay overwrites the activations that the previous one saved, so each cell that awaits its
// backward pass occupies a slot: a memory pool large enough for any cell. A slot holds graphs of
// many shapes, which all use the same addresses. The memory therefore depends only on the number
// of cells that are alive at once, not on the number of shapes. Backward passes and cells without
// a gradient run one at a time, and share one more pool:
//
//   slot 0        forward graphs: 1 sample | 2 samples
//   slot 1        forward graphs: 2 samples | 3 samples | last segment of 3 samples
//   shared pool   the backward graphs of all these, and the forward graphs without a gradient
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "trainer/plan/layout.h"
#include "trainer/step/cell_graph.h"

namespace baton {

class CudaGraphCache {
 public:
  struct Lease {
    CellGraph& graph;
    GraphMemoryPool& forward_pool;
    GraphMemoryPool& backward_pool;
    std::shared_ptr<const void> slot;  // The slot is occupied while a copy of this exists.
  };

  // `model` and `streams` must outlive the cache.
  CudaGraphCache(const Model& model, const StreamPool& streams, const CudaGraphLimits& limits);

  // Returns true at the first call with `signature`, after which the caller must warm it up.
  bool MarkAsWarm(const CellSignature& signature);
  // Returns a graph for `signature`, with `batches` as its examples if it is new. If the signature
  // requires a gradient, the graph is in a free slot, preferably one that has already captured it.
  Lease Acquire(const CellSignature& signature, std::span<const PackedBatch> batches);
  // Evicts the least recently used graphs beyond the limit. No lease may exist.
  void EvictGraphs();

  int64_t graph_count() const { return std::ssize(entries_); }
  int64_t slot_count() const { return std::ssize(slots_); }
  int64_t capture_count() const { return capture_count_; }

 private:
  static constexpr int64_t kNoSlot = -1;

  struct Entry {
    std::unique_ptr<CellGraph> graph;
    int64_t last_use = 0;
  };

  int64_t FindFreeSlot(const CellSignature& signature);

  const Model& model_;
  const StreamPool& streams_;
  CudaGraphLimits limits_;
  GraphMemoryPool shared_pool_;
  std::vector<std::shared_ptr<GraphMemoryPool>> slots_;
  std::map<std::pair<CellSignature, int64_t>, Entry> entries_;  // By signature and slot index.
  std::set<CellSignature> warm_signatures_;
  int64_t use_count_ = 0;
  int64_t capture_count_ = 0;
};

}  // namespace baton
