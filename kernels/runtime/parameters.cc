#include "kernels/runtime/parameters.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/logging.h"
#include "kernels/runtime/platform.h"

namespace baton {
namespace {

// The assignment of parameters to flat buffers. All sizes and offsets count elements.
struct BufferLayout {
  enum class Buffer { kMaster, kComputeOnly, kShardedLayer };
  struct Location {
    Buffer buffer;
    int64_t offset;
  };

  std::vector<Location> locations;  // One for each ParameterSpec.
  int64_t master_size = 0;
  int64_t trainable_size = 0;  // The leading part of `master_size`.
  int64_t compute_only_size = 0;
  std::vector<int64_t> layer_sizes;  // Empty without sharding.
};

BufferLayout ComputeBufferLayout(const std::vector<ParameterSpec>& specs, bool is_trainable,
                                 bool is_sharded) {
  using enum BufferLayout::Buffer;
  BufferLayout layout;
  for (const ParameterSpec& spec : specs) {
    const auto append_to = [&](BufferLayout::Buffer buffer, int64_t& size) {
      layout.locations.push_back({buffer, size});
      size +=
          CeilDivide(c10::multiply_integers(spec.shape), kParameterAlignment) * kParameterAlignment;
    };
    if (!spec.needs_master && (spec.is_frozen || !is_trainable)) {
      append_to(kComputeOnly, layout.compute_only_size);
    } else if (spec.layer && is_sharded) {
      layout.layer_sizes.resize(std::max(std::ssize(layout.layer_sizes), *spec.layer + 1));
      append_to(kShardedLayer, layout.layer_sizes[*spec.layer]);
    } else {
      append_to(kMaster, layout.master_size);
      if (!spec.is_frozen) layout.trainable_size = layout.master_size;
    }
  }
  return layout;
}

// Returns zeroed master and compute buffers, which are one if their types are equal.
Parameter AllocateBuffers(int64_t size, const at::TensorOptions& master_options,
                          at::ScalarType compute_type, bool is_trainable) {
  const at::Tensor master = at::zeros({size}, master_options);
  return {.master = master, .compute = master.to(compute_type), .is_inference_only = !is_trainable};
}

// Returns the first `size` elements of `buffers` with a new, zeroed gradient.
Parameter AddGradient(const Parameter& buffers, int64_t size) {
  Parameter prefix = buffers.SliceRows(0, size);
  prefix.grad = at::zeros_like(prefix.master);
  return prefix.SliceRows(0, size);
}

}  // namespace

ParameterStore::ParameterStore(const std::vector<ParameterSpec>& specs, at::Device device,
                               at::ScalarType compute_type, bool is_trainable,
                               WeightSharding sharding) {
  CHECK(is_trainable || !sharding.is_sharded()) << "only trainable weights can be sharded";
  if (device.is_cpu() && compute_type == at::kBFloat16 && HasFastBf16(device)) {
    prepared_weights_->SetFormat(WeightFormat::kPacked);
  }
  const BufferLayout layout = ComputeBufferLayout(specs, is_trainable, sharding.is_sharded());
  const auto options = at::TensorOptions(device).dtype(GetMasterType(compute_type));
  flat_all_ = AllocateBuffers(layout.master_size, options, compute_type, is_trainable);
  flat_trainable_ = is_trainable ? AddGradient(flat_all_, layout.trainable_size)
                                 : flat_all_.SliceRows(0, layout.trainable_size);
  const Parameter compute_only = AllocateBuffers(
      layout.compute_only_size, options.dtype(compute_type), compute_type, is_trainable);

  std::vector<int64_t> shard_offsets = {0};
  for (const int64_t size : layout.layer_sizes)
    shard_offsets.push_back(shard_offsets.back() +
                            ShardedLayer::GetShardSize(size, sharding.world_size));
  flat_shards_ =
      AddGradient(AllocateBuffers(shard_offsets.back(), options, compute_type, is_trainable),
                  shard_offsets.back());
  for (size_t layer = 0; layer < layout.layer_sizes.size(); ++layer) {
    const int64_t shard_size = shard_offsets[layer + 1] - shard_offsets[layer];
    Parameter shard = flat_shards_.SliceRows(shard_offsets[layer], shard_size);
    shard.offset = sharding.rank * shard_size;
    shard.prepared_weights = prepared_weights_;
    sharded_layers_.emplace_back(std::move(shard), sharding.world_size);
  }

  for (size_t i = 0; i < specs.size(); ++i) {
    const ParameterSpec& spec = specs[i];
    const auto [buffer, offset] = layout.locations[i];
    const Parameter* source = spec.is_frozen ? &flat_all_ : &flat_trainable_;
    if (buffer == BufferLayout::Buffer::kComputeOnly) source = &compute_only;
    const bool is_sharded = spec.layer && buffer == BufferLayout::Buffer::kShardedLayer;
    if (is_sharded) source = &sharded_layers_[*spec.layer].complete();
    Parameter& parameter = parameters_.emplace_back(source->ViewElements(offset, spec.shape));
    parameter.name = spec.name;
    if (is_sharded) parameter.sharded_layer = spec.layer;
  }
}

const Parameter* ParameterStore::FindParameter(std::string_view name) const {
  const auto match = std::ranges::find(parameters_, name, &Parameter::name);
  return match == parameters_.end() ? nullptr : &*match;
}

void ParameterStore::SetWeight(const Parameter& weight, const at::Tensor& values) {
  CHECK_EQ(values.sizes(), weight.master.sizes()) << "wrong shape for '" << weight.name << "'";
  if (weight.sharded_layer) {
    sharded_layers_[*weight.sharded_layer].CopyToShard(values, weight.offset);
  } else {
    weight.Assign(values);
  }
  prepared_weights_->InvalidateCopies();
}

void ParameterStore::RefreshComputeCopies() {
  for (const Parameter* buffers : {&flat_all_, &flat_shards_}) {
    if (buffers->compute.scalar_type() == at::kBFloat16)
      buffers->compute.copy_(buffers->master.detach());
  }
  prepared_weights_->InvalidateCopies();
}

void ParameterStore::RequireLayer(int64_t layer) const {
  if (layer_loader_) layer_loader_(layer);
  CHECK(!is_sharded() || sharded_layers_[layer].has_weights())
      << "the weights of layer " << layer << " are not gathered";
}

Parameter ParameterStore::BindPreparedWeights(Parameter matrix) const {
  matrix.prepared_weights = prepared_weights_;
  return matrix;
}

void ParameterStore::EnableFp8() {
  CHECK(flat_all_.compute.scalar_type() == at::kBFloat16)
      << "fp8 requires the compute type bf16, not " << flat_all_.compute.scalar_type();
  prepared_weights_->SetFormat(WeightFormat::kFp8);
}

void ParameterStore::RefreshPreparedWeights() const { prepared_weights_->RefreshCopies(); }

}  // namespace baton
