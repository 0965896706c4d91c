// The parameters of a model: flat buffers with named views (parameter.h) into them.
//
//            <-------- flat_trainable() ------->
//            <------------------- flat_all() ------------------>
//   master   | weight 0 |pad| weight 1     |pad| frozen vector |
//   compute  | weight 0 |pad| weight 1     |pad| frozen vector |    | frozen matrices |
//   grad     | weight 0 |pad| weight 1     |pad|
//
// A matrix that is never updated, and that ops read only in the compute type, is held once, in a
// buffer of its own. With a WeightSharding, the layers' matrices are in sharded_layers() instead.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/parameter.h"
#include "kernels/runtime/sharded_layer.h"

namespace baton {

struct ParameterSpec {
  std::string name;
  std::vector<int64_t> shape;
  bool is_frozen = false;  // Frozen parameters have no gradient, and must be listed last.
  // False if ops read only Parameter::compute. Then only an optimizer needs a master copy.
  bool needs_master = true;
  // The only layer that uses it, if it may be sharded. Requires that `needs_master` is false.
  std::optional<int64_t> layer;
};

class ParameterStore {
 public:
  // Allocates zeroed buffers with the parameters in the order of `specs`, each at a multiple of
  // kParameterAlignment. Allocates no gradients unless `is_trainable`, which `sharding` requires.
  ParameterStore(const std::vector<ParameterSpec>& specs, at::Device device,
                 at::ScalarType compute_type, bool is_trainable, WeightSharding sharding = {});

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Parameter* FindParameter(std::string_view name) const;  // Null if there is none.
  // The parameters that are neither frozen nor sharded as one 1-D Parameter, including the padding.
  const Parameter& flat_trainable() const { return flat_trainable_; }
  // The same and the frozen ones that have a master copy; it has no gradient.
  const Parameter& flat_all() const { return flat_all_; }

  // Sets `weight`, one of parameters(), from `values` of its shape, on any device and of any
  // floating-point type. Of a sharded weight it keeps this rank's part.
  void SetWeight(const Parameter& weight, const at::Tensor& values);
  // Copies the master weights to the compute copies. Call it after writing to master weights other
  // than through SetWeight() or ops/optimizer_update.h.
  void RefreshComputeCopies();

  // Indexed by layer. Empty without sharding.
  std::span<const ShardedLayer> sharded_layers() const { return sharded_layers_; }
  bool is_sharded() const { return !sharded_layers_.empty(); }
  // All layers' shards as one 1-D Parameter. It has no elements without sharding.
  const Parameter& flat_shards() const { return flat_shards_; }
  // The model calls this before it reads a layer's weights. It calls the loader, if there is one,
  // and verifies that a sharded layer's weights are bound.
  void RequireLayer(int64_t layer) const;
  void set_layer_loader(std::function<void(int64_t layer)> loader) {
    layer_loader_ = std::move(loader);
  }

  // Returns `matrix` as a Parameter that linear ops use in the store's WeightFormat. That is
  // kPacked for bf16 on a CPU with bf16 instructions, and otherwise kPlain until EnableFp8().
  Parameter BindPreparedWeights(Parameter matrix) const;
  // Selects fp8 GEMMs for the matrices of BindPreparedWeights(). Requires the compute type bf16
  // and, on a GPU, compute capability 8.9. Call it before the first forward pass.
  void EnableFp8();
  bool is_fp8_enabled() const { return prepared_weights_->format() == WeightFormat::kFp8; }
  // Enqueues the update of the stale prepared weights on the current stream. Ops do so themselves,
  // so call it only before replaying a CUDA graph or running ops on several streams.
  void RefreshPreparedWeights() const;

 private:
  Parameter flat_all_, flat_trainable_, flat_shards_;
  std::vector<ShardedLayer> sharded_layers_;
  std::vector<Parameter> parameters_;
  std::function<void(int64_t)> layer_loader_;
  std::shared_ptr<PreparedWeightCache> prepared_weights_ = std::make_shared<PreparedWeightCache>();
};

}  // namespace baton
