// A model's memories. Outside the model they act as one memory, whose spec() has the rows, weights
// and state tensors of all of them in list order. Each one's hooks see only its own part.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/memory.h"

namespace baton {

class MemoryList {
 public:
  struct Entry {
    std::unique_ptr<Memory> memory;
    size_t state_offset = 0;    // Of its first tensor in the list's state.
    int64_t suffix_offset = 0;  // Of its first row in the list's suffix.
  };

  // Throws a UserError if the memories can't be combined. `description` names them in it.
  MemoryList(std::vector<std::unique_ptr<Memory>> memories, int64_t layer_count,
             const std::string& description);

  const MemorySpec& spec() const { return spec_; }
  std::span<const Entry> entries() const { return entries_; }

  // These call the functions of Memory that have the same names.
  void BindWeights(const ParameterStore& weights);
  MemoryState MakeInitialState(int64_t batch_size) const;
  // Returns null if the list has several memories.
  std::unique_ptr<Memory> StackLayers(LayerRange layers) const;

 private:
  MemorySpec spec_;
  std::vector<Entry> entries_;
};

// Creates the memories of options.kind, and then the cache or window if `options` has one. Throws a
// UserError if `backbone` does not support them. Defined in memories/registry.cc.
MemoryList MakeMemories(const MemoryOptions& options, const Architecture& backbone,
                        int64_t segment_length);

}  // namespace baton
