#include "model/composition/memory_list.h"

#include <set>
#include <utility>

#include "base/error.h"

namespace baton {
namespace {

void AppendSpec(const MemorySpec& part, MemorySpec& total) {
  for (const auto count :
       {&MemoryTokenCounts::prefix, &MemoryTokenCounts::suffix, &MemoryTokenCounts::context}) {
    total.token_counts.*count += part.token_counts.*count;
  }
  total.token_counts.is_bidirectional |= part.token_counts.is_bidirectional;
  total.token_counts.is_context_window |= part.token_counts.is_context_window;
  total.weights.append_range(part.weights);
  total.states.append_range(part.states);
  total.metric_names.append_range(part.metric_names);
  for (const auto flag :
       {&MemorySpec::has_layer_hooks, &MemorySpec::retrieves_key_values,
        &MemorySpec::has_fused_layer_hooks, &MemorySpec::mixes_tokens,
        &MemorySpec::computes_attention, &MemorySpec::reads_earlier_rows, &MemorySpec::has_loss}) {
    total.*flag |= part.*flag;
  }
  total.reads_earlier_rows |= part.mixes_tokens;
  total.saved_elements_per_row += part.saved_elements_per_row;
  total.multiply_adds_per_row += part.multiply_adds_per_row;
  total.max_position = std::max(total.max_position, part.max_position);
  total.settings_digest_text += part.settings_digest_text;
}

// Returns the reason why the entries can't be in one model, or an empty string.
std::string FindConflict(std::span<const MemoryList::Entry> entries, const MemorySpec& total,
                         int64_t layer_count) {
  const auto count_memories = [&](const auto& predicate) {
    return std::ranges::count_if(
        entries, [&](const MemoryList::Entry& entry) { return predicate(entry.memory->spec()); });
  };
  for (std::set<std::string> names; const WeightSpec& weight : total.weights) {
    if (!names.insert(weight.name).second)
      return std::format("the weight {} is declared twice", weight.name);
  }
  for (std::set<std::string> names; const std::string& name : total.metric_names) {
    if (!names.insert(name).second) return std::format("the metric {} is declared twice", name);
  }
  for (int64_t layer = 0; layer < layer_count; ++layer) {
    const auto replaces_attention = [&](const MemorySpec& spec) {
      return spec.replaces_attention() && spec.HasHooksAt(layer);
    };
    if (count_memories(replaces_attention) > 1)
      return std::format("two of them replace the attention of layer {}", layer);
  }
  if (count_memories([](const MemorySpec& spec) { return spec.token_counts.context > 0; }) > 1)
    return "two of them add a cache or window to each layer";
  const MemoryTokenCounts& counts = total.token_counts;
  if (total.retrieves_key_values && counts.context > 0)
    return "keys that are retrieved for each row can't be combined with a cache or window";
  const bool has_special_mask =
      counts.is_context_window || (counts.is_bidirectional && counts.prefix + counts.suffix > 0);
  if ((total.retrieves_key_values || total.computes_attention) && has_special_mask)
    return "retrieved keys can't be combined with model.memory.window or model.memory.mask=blocks";
  return "";
}

}  // namespace

MemoryList::MemoryList(std::vector<std::unique_ptr<Memory>> memories, int64_t layer_count,
                       const std::string& description) {
  for (std::unique_ptr<Memory>& memory : memories) {
    const Entry& entry =
        entries_.emplace_back(std::move(memory), spec_.states.size(), spec_.token_counts.suffix);
    AppendSpec(entry.memory->spec(), spec_);
  }
  if (const std::string conflict = FindConflict(entries_, spec_, layer_count); !conflict.empty())
    throw UserError("the memories {} can't be in one model: {}", description, conflict);
}

void MemoryList::BindWeights(const ParameterStore& weights) {
  for (const Entry& entry : entries_) entry.memory->BindWeights(weights);
}

MemoryState MemoryList::MakeInitialState(int64_t batch_size) const {
  MemoryState state;
  for (const Entry& entry : entries_)
    state.append_range(entry.memory->MakeInitialState(batch_size));
  return state;
}

std::unique_ptr<Memory> MemoryList::StackLayers(LayerRange layers) const {
  return entries_.size() == 1 ? entries_[0].memory->StackLayers(layers) : nullptr;
}

}  // namespace baton
