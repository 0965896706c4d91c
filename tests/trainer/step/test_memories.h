// Memories that exist only to test the executor and BATON_TEST_MEMORY.
#pragma once

#include <ATen/core/grad_mode.h>

#include "model/memory.h"
#include "tests/support/models.h"

namespace baton::test {

// In each hooked layer, with u = the sum over the text rows of table[token] * the layer's input:
//
//   loss = mean((u - state)^2)      next state = state / 2 + u      input += state
//
// It logs the text rows in every segment, and the next state's mean in those that have one.
class TokenSumMemory : public Memory {
 public:
  static std::vector<MemoryKey> DeclareKeys() {
    return {{"sum_has_state", true, "If false, the state is zero in every segment."},
            {"sum_has_loss", true, "If false, the memory has only metrics."}};
  }

  TokenSumMemory(const MemoryOptions& options, const Architecture& backbone)
      : Memory(MakeSpec(options, backbone)) {}

  at::Tensor BeforeLayer(int64_t layer, const at::Tensor& x,
                         const MemoryState& state) const override {
    const at::Tensor token_ids = segment().GetTokenIds();
    const at::Tensor is_text = (token_ids >= 0).to(x.scalar_type());
    const at::Tensor scales = GetWeight("memory.table").master.index({token_ids.clamp_min(0)});
    const at::Tensor sum = (scales * x * is_text.unsqueeze(2)).sum(1);
    const size_t slot = FindHookedIndex(layer);
    const at::Tensor previous = state.empty() ? at::zeros_like(sum) : state[slot];
    if (spec().has_loss) segment().AddLoss((sum - previous).square().mean(1));
    segment().LogMetric("text_rows", is_text.sum(1));
    if (MemoryState* next_state = segment().next_state; next_state && !state.empty()) {
      (*next_state)[slot] = previous / 2 + sum;
      segment().LogMetric("state_mean", (*next_state)[slot].mean(1));
    }
    return x + previous.unsqueeze(1);
  }

 private:
  static MemorySpec MakeSpec(const MemoryOptions& options, const Architecture& backbone) {
    MemorySpec spec{.weights = {{"memory.table", {kVocabSize, backbone.hidden_size}}},
                    .has_layer_hooks = true,
                    .hooked_layers = options.ResolveLayers(backbone.layer_count),
                    .has_loss = options.GetValue<bool>("sum_has_loss"),
                    .metric_names = {"text_rows", "state_mean"}};
    if (!options.GetValue<bool>("sum_has_state")) return spec;
    for (const int64_t layer : spec.hooked_layers)
      spec.states.push_back({{backbone.hidden_size}, layer, layer});
    return spec;
  }
};

// Each layer's state tensor is valid, but its gradient is not what its StateSpec suggests:
//   layer 0: it has a gradient, and no segment reads it
//   layer 1: it has a gradient, and depends on no weight
//   layer 2: it has no gradient, but starts from a weight, and the hook doesn't detach it
class UnusualStatesMemory : public Memory {
 public:
  UnusualStatesMemory(const MemoryOptions& /*options*/, const Architecture& backbone)
      : Memory({.weights = {{"memory.start", {1, backbone.hidden_size}}},
                .states = {{{1, backbone.hidden_size}, 0, 0},
                           {{1, backbone.hidden_size}, 1, 1},
                           {{1, backbone.hidden_size}, 2, 2, /*has_gradient=*/false}},
                .has_layer_hooks = true}) {}

  MemoryState MakeInitialState(int64_t batch_size) const override {
    MemoryState state = Memory::MakeInitialState(batch_size);
    state[2] = ExpandToBatch(batch_size, "memory.start");
    return state;
  }

  at::Tensor BeforeLayer(int64_t layer, const at::Tensor& x,
                         const MemoryState& state) const override {
    if (MemoryState* next_state = segment().next_state)
      (*next_state)[layer] = layer == 1 ? at::full_like(state[1], 0.1) : x.mean(1, true);
    return layer == 0 ? at::Tensor() : x + state[layer];
  }
};

// Adds the previous segment's mean input to the input of layer 1, with one mistake.
class FaultyMemory : public Memory {
 public:
  static std::vector<MemoryKey> DeclareKeys() {
    return {{.name = "fault",
             .default_value = std::string("none"),
             .help = "The memory's mistake.",
             .choices = {"none", "detached_state", "detached_loss", "future_rows", "other_samples",
                         "padding_in_loss", "earlier_rows", "grad_mode", "unset_state",
                         "state_shape", "state_type", "initial_shape", "initial_count"}}};
  }

  FaultyMemory(const MemoryOptions& options, const Architecture& backbone)
      : Memory({.states = {{{1, backbone.hidden_size}, 1, 1}},
                .has_layer_hooks = true,
                .hooked_layers = {1},
                .has_loss = true}),
        fault_(options.GetValue<std::string>("fault")) {}

  MemoryState MakeInitialState(int64_t batch_size) const override {
    if (fault_ == "initial_count") return {};
    const MemoryState state = Memory::MakeInitialState(batch_size);
    return {fault_ == "initial_shape" ? state[0][0] : state[0]};
  }

  at::Tensor BeforeLayer(int64_t /*layer*/, const at::Tensor& x,
                         const MemoryState& state) const override {
    if (MemoryState* next_state = segment().next_state) (*next_state)[0] = ComputeNextState(x);
    const at::Tensor losses =
        fault_ == "padding_in_loss" ? x.square().mean({1, 2}) : state[0].square().mean({1, 2});
    segment().AddLoss(fault_ == "detached_loss" ? losses.detach() : losses);
    at::Tensor term = state[0];
    if (fault_ == "future_rows") term = term + 1e-6 * x.roll(-1, 1);
    if (fault_ == "other_samples") term = term + 1e-6 * state[0].mean(0);
    if (fault_ == "earlier_rows") term = term + 0.01 * x.cumsum(1);
    if (fault_ == "grad_mode" && !at::GradMode::is_enabled()) term = term + 1e-4;
    return x + term;
  }

 private:
  at::Tensor ComputeNextState(const at::Tensor& x) const {
    if (fault_ == "unset_state") return {};
    at::Tensor mean = x.mean(1, /*keepdim=*/fault_ != "state_shape");
    if (fault_ == "state_type") return mean.to(at::kFloat);
    return fault_ == "detached_state" ? mean.detach() : mean;
  }

  std::string fault_;
};

}  // namespace baton::test
