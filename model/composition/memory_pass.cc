#include "model/composition/memory_pass.h"

#include <ATen/ATen.h>

#include <utility>

#include "kernels/ops/add_cast.h"

namespace baton {

MemoryPass::MemoryPass(const Inputs& inputs, const MemoryState& state)
    : inputs_(inputs),
      batch_(inputs.batch),
      statistics_(inputs.memories.spec().has_loss, inputs.memories.spec().metric_names,
                  inputs.batch.batch_size, inputs.weights.flat_all().master.options()) {
  for (const auto& [memory, state_offset, suffix_offset] : inputs.memories.entries()) {
    const std::vector<StateSpec>& specs = memory->spec().states;
    ActiveMemory& active = active_memories_.emplace_back(
        *memory, suffix_offset,
        MemoryState(std::from_range, std::span(state).subspan(state_offset, specs.size())),
        MemoryState(specs.size()),
        SegmentContext{batch_, statistics_, nullptr, inputs.options.deferred_weight_gradients});
    if (!batch_.writes_memory) continue;
    active.context.next_state = &active.next_state;
    // Hooks expect the previous value of an in-place tensor in the next state.
    for (size_t i = 0; i < specs.size(); ++i) {
      if (!specs[i].is_updated_in_place || !inputs.layers.Contains(specs[i].write_layer)) continue;
      active.next_state[i] = inputs.options.owns_state ? active.state[i] : active.state[i].clone();
    }
  }
  for (const ActiveMemory& active : active_memories_) active.memory.segment_ = &active.context;
}

MemoryPass::~MemoryPass() {
  for (const ActiveMemory& active : active_memories_) active.memory.segment_ = nullptr;
}

at::Tensor MemoryPass::ActiveMemory::SliceSuffix(const at::Tensor& suffix) const {
  const int64_t row_count = memory.spec().token_counts.suffix;
  if (row_count == suffix.size(1)) return suffix;
  return suffix.narrow(1, suffix_offset, row_count).contiguous();
}

MemoryTokens MemoryPass::MakeTokens() const {
  MemoryTokens all_tokens;
  for (const ActiveMemory& active : active_memories_) {
    const MemoryTokens tokens = active.memory.BeforeSegment(active.state, batch_.batch_size);
    for (const auto part : {&MemoryTokens::prefix, &MemoryTokens::suffix}) {
      if (!(tokens.*part).defined()) continue;
      at::Tensor& rows = all_tokens.*part;
      rows = rows.defined() ? at::cat({rows, tokens.*part}, 1) : tokens.*part;
    }
  }
  return all_tokens;
}

std::vector<MemoryPass::ActiveMemory*> MemoryPass::FindHookedMemories(int64_t layer,
                                                                      bool is_fused) {
  std::vector<ActiveMemory*> hooked;
  for (ActiveMemory& active : active_memories_) {
    const MemorySpec& spec = active.memory.spec();
    if (inputs_.layers.Contains(layer) && spec.HasHooksAt(layer) &&
        spec.has_fused_layer_hooks == is_fused)
      hooked.push_back(&active);
  }
  return hooked;
}

// A segment that writes the memory has segment_length tokens in every sample. The last layer
// returns only the output rows.
at::Tensor MemoryPass::SelectSuffixOutput(int64_t layer, const at::Tensor& output) const {
  const MemoryTokenCounts& token_counts = inputs_.memories.spec().token_counts;
  if (layer + 1 < std::ssize(inputs_.blocks)) {
    return batch_.PadBySample(output).slice(1, token_counts.prefix + inputs_.segment_length);
  }
  return SelectRows(output, batch_.suffix_indices)
      .view({batch_.batch_size, token_counts.suffix, output.size(1)});
}

at::Tensor MemoryPass::WriteFusedStates(int64_t layer, ResidualState& hidden) {
  std::vector<ActiveMemory*> writers;
  if (batch_.writes_memory) writers = FindHookedMemories(layer - 1, /*is_fused=*/true);
  // A read's loss or metric must not depend on whether the other samples have the initial state.
  const MemorySpec& spec = inputs_.memories.spec();
  const bool may_skip_read =
      inputs_.has_initial_state && !spec.has_loss && spec.metric_names.empty();
  const bool has_readers = !may_skip_read && !FindHookedMemories(layer, /*is_fused=*/true).empty();
  if (writers.empty() && !has_readers) return {};

  const at::ScalarType compute_type = inputs_.weights.flat_all().compute.scalar_type();
  const bool copies_suffix =
      !writers.empty() && layer < std::ssize(inputs_.blocks) && !batch_.pad_indices.defined();
  const AddCastResult boundary = ApplyAddCast(
      hidden.residual, hidden.pending,
      {.compute_type = compute_type,
       .copies_all_rows = has_readers,
       .batch_size = batch_.batch_size,
       .suffix_row_count = copies_suffix ? inputs_.memories.spec().token_counts.suffix : 0});
  hidden = {boundary.residual};
  for (ActiveMemory* writer : writers) {
    const at::Tensor suffix =
        boundary.suffix.defined()
            ? boundary.suffix
            : SelectSuffixOutput(layer - 1, boundary.residual).to(compute_type);
    writer->memory.WriteLayerState(layer - 1, writer->SliceSuffix(suffix), writer->state,
                                   writer->next_state, writer->context.weight_grad_sink);
  }
  return boundary.copy;
}

at::Tensor MemoryPass::ReadFusedStates(int64_t layer, const at::Tensor& x) {
  at::Tensor sum;
  for (ActiveMemory* reader : FindHookedMemories(layer, /*is_fused=*/true)) {
    const at::Tensor term = reader->memory.ReadLayerState(
        layer, batch_.PadBySample(x), reader->state, reader->context.weight_grad_sink);
    sum = sum.defined() ? sum + term : term;
  }
  return batch_.Unpad(sum);
}

AttentionHooks MemoryPass::BindAttentionHooks(int64_t layer, ActiveMemory& active) const {
  const MemorySpec& spec = active.memory.spec();
  AttentionHooks hooks;
  if (spec.mixes_tokens) {
    hooks.mix_tokens = [&active, layer](const TokenMixerInputs& inputs) {
      return active.memory.MixTokens(layer, inputs, active.state, active.context.next_state);
    };
  } else if (spec.computes_attention) {
    hooks.compute_attention = [&active, layer](const AttentionCall& call) {
      return active.memory.ComputeAttention(layer, call, active.state, active.context.next_state);
    };
  } else {
    hooks.retrieve = [&active, layer](const at::Tensor& kv) {
      return active.memory.RetrieveKeyValues(layer, kv, active.state, active.context.next_state);
    };
  }
  return hooks;
}

ResidualState MemoryPass::ForwardLayer(int64_t layer, const ResidualState& input) {
  const Block& block = inputs_.blocks[layer];
  const std::vector<ActiveMemory*> hooked = FindHookedMemories(layer, /*is_fused=*/false);
  if (hooked.empty()) return block.Forward(input, {}, batch_, inputs_.options);

  at::Tensor x = input.AddPendingOutput();
  AttentionHooks hooks;
  for (ActiveMemory* active : hooked) {
    const at::Tensor replacement =
        active->memory.BeforeLayer(layer, batch_.PadBySample(x), active->state);
    if (replacement.defined()) x = batch_.Unpad(replacement);
    if (active->memory.spec().replaces_attention()) hooks = BindAttentionHooks(layer, *active);
  }
  for (ActiveMemory* active : hooked) {
    if (!batch_.context_indices.defined() || active->memory.spec().token_counts.context == 0)
      continue;
    hooks.context = SelectRows(active->memory.GetContext(layer, active->state).flatten(0, 1),
                               batch_.context_indices);
  }
  ResidualState output = block.Forward({x}, hooks, batch_, inputs_.options);
  if (!batch_.writes_memory) return output;

  const at::Tensor text_input = batch_.PadBySample(x).narrow(
      1, inputs_.memories.spec().token_counts.prefix, inputs_.segment_length);
  for (ActiveMemory* active : hooked) {
    // Unless a hook reads the output, its addition stays pending and fuses with the next norm.
    at::Tensor suffix = x.new_empty({batch_.batch_size, 0, x.size(1)});
    if (active->memory.spec().token_counts.suffix > 0) {
      output = {output.AddPendingOutput()};
      suffix = active->SliceSuffix(SelectSuffixOutput(layer, output.residual));
    }
    active->memory.AfterLayer(layer, {text_input, suffix}, active->state, active->next_state);
  }
  return output;
}

ResidualState MemoryPass::ForwardLayers(ResidualState hidden) {
  for (int64_t layer = inputs_.layers.begin; layer < inputs_.layers.end; ++layer) {
    at::Tensor read_input = WriteFusedStates(layer, hidden);
    inputs_.weights.RequireLayer(layer);
    if (read_input.defined())
      hidden.pending.value = ReadFusedStates(layer, std::exchange(read_input, {}));
    hidden = ForwardLayer(layer, hidden);
  }
  WriteFusedStates(inputs_.layers.end, hidden);
  return hidden;
}

void MemoryPass::FinishSegment(const at::Tensor& suffix) {
  for (ActiveMemory& active : active_memories_)
    active.memory.AfterSegment(active.SliceSuffix(suffix), active.state, active.next_state);
}

MemoryState MemoryPass::CollectNextState() const {
  MemoryState next_state;
  for (const ActiveMemory& active : active_memories_) next_state.append_range(active.next_state);
  return next_state;
}

}  // namespace baton
