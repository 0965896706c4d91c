#include "trainer/setup/memory_changes.h"

#include <format>
#include <string>

#include "base/error.h"
#include "base/strings.h"
#include "model/composition/memory_list.h"

namespace baton {
namespace {

// Returns the names and shapes of the memories' weights, and the layers that use them.
std::string DescribeWeights(const MemoryOptions& options, const ModelSetup& model_setup) {
  const MemoryList memories =
      MakeMemories(options, model_setup.backbone, model_setup.config.segment_length());
  std::string text;
  for (const MemoryList::Entry& entry : memories.entries()) {
    const MemorySpec& spec = entry.memory->spec();
    if (spec.weights.empty()) continue;
    for (const WeightSpec& weight : spec.weights)
      text += std::format("{} [{}]\n", weight.name, JoinStrings(weight.shape, ", "));
    for (int64_t layer = 0; layer < model_setup.backbone.layer_count; ++layer) {
      if (spec.HasHooksAt(layer)) text += std::format("layer {}\n", layer);
    }
  }
  return text;
}

}  // namespace

void RefuseChangedMemoryWeights(const MemoryOptions& stored_memory,
                                const std::vector<ConfigDifference>& changes,
                                const ModelSetup& requested) {
  std::string memory_changes;
  for (const ConfigDifference& change : changes) {
    if (change.key.starts_with("model.memory.")) memory_changes += "\n  " + change.ToString();
  }
  if (memory_changes.empty() || DescribeWeights(stored_memory, requested) ==
                                    DescribeWeights(requested.config.model.memory, requested))
    return;
  throw UserError(
      "the trained weights of {} memory don't fit these settings:{}\nRestore them, or train a new "
      "model.",
      stored_memory.kind, memory_changes);
}

}  // namespace baton
