#include "trainer/step/state_checks.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/StringUtil.h>
#include <c10/util/Type.h>

#include <format>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "base/error.h"

namespace baton {
namespace {

// A kind may consist of several memories, so the class tells which one is meant.
std::string DescribeMemory(const Model& model, const Memory& memory) {
  return std::format("the memory {} of model.memory.kind = {}",
                     c10::demangle(typeid(memory).name()), model.spec().memory.kind);
}

// `tensor` is element `index` of the list `list_name` of `memory`.
void CheckStateTensor(const Model& model, const Memory& memory, std::string_view list_name,
                      size_t index, const at::Tensor& tensor, int64_t batch_size) {
  const at::Tensor& master = model.weights().flat_all().master;
  std::vector<int64_t> shape = memory.spec().states[index].shape;
  shape.insert(shape.begin(), batch_size);
  if (tensor.defined() && tensor.sizes() == shape && tensor.dtype() == master.dtype() &&
      tensor.device() == master.device())
    return;
  const auto describe_tensor = [](const at::Tensor& example, at::IntArrayRef sizes) {
    return c10::str(example.scalar_type(), " ", sizes, " on ", example.device());
  };
  throw UserError(
      "{}: {}[{}] is {}; expected {}, which is the weights' master type and device, and the batch "
      "size followed by StateSpec::shape",
      DescribeMemory(model, memory), list_name, index,
      tensor.defined() ? describe_tensor(tensor, tensor.sizes()) : "undefined",
      describe_tensor(master, shape));
}

}  // namespace

int64_t GetWriteLayer(const Model& model, size_t slot) {
  const MemorySpec& spec = model.memory_spec();
  return spec.has_layer_hooks ? spec.states[slot].write_layer : model.all_layers().end - 1;
}

void CheckInitialState(const Model& model) {
  const at::NoGradGuard no_grad;
  for (const MemoryList::Entry& entry : model.memories().entries()) {
    const Memory& memory = *entry.memory;
    const MemoryState state = memory.MakeInitialState(/*batch_size=*/1);
    if (state.size() != memory.spec().states.size()) {
      throw UserError("{}: MakeInitialState() returns {} tensors, but MemorySpec::states has {}",
                      DescribeMemory(model, memory), state.size(), memory.spec().states.size());
    }
    for (size_t index = 0; index < state.size(); ++index)
      CheckStateTensor(model, memory, "MakeInitialState(1)", index, state[index], /*batch_size=*/1);
  }
}

void CheckNextState(const Model& model, const PackedBatch& batch, LayerRange layers,
                    const MemoryState& next_state) {
  if (!batch.writes_memory) return;
  const bool has_all_layers = layers == model.all_layers();
  const std::string_view layer_advice =
      has_all_layers ? ""
                     : ". To run all layers at once, set train.replay_layers=false "
                       "dist.shard_weights=false dist.schedule=1f1b";
  for (const MemoryList::Entry& entry : model.memories().entries()) {
    const Memory& memory = *entry.memory;
    for (size_t index = 0; index < memory.spec().states.size(); ++index) {
      const at::Tensor& tensor = next_state[entry.state_offset + index];
      const int64_t write_layer = GetWriteLayer(model, entry.state_offset + index);
      if (!tensor.defined()) {
        if (!has_all_layers && !layers.Contains(write_layer)) continue;
        throw UserError(
            "{}: no hook sets next_state[{}] in its write_layer, {}; set it in every segment that "
            "has a next state, if only to state[{}]{}",
            DescribeMemory(model, memory), index, write_layer, index, layer_advice);
      }
      // The cells of one segment would overwrite each other's values.
      if (!layers.Contains(write_layer)) {
        throw UserError(
            "{}: a hook sets next_state[{}] in layers {} to {}, but its write_layer is {}; correct "
            "its StateSpec{}",
            DescribeMemory(model, memory), index, layers.begin, layers.end - 1, write_layer,
            layer_advice);
      }
      CheckStateTensor(model, memory, "next_state", index, tensor, batch.batch_size);
    }
  }
}

}  // namespace baton
