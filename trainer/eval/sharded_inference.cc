#include "trainer/eval/sharded_inference.h"

#include <exception>
#include <utility>

#include "trainer/step/layer_collectives.h"

namespace baton {

void ShardedInference::Run(const std::function<void()>& evaluate) const {
  const int64_t layer_count = std::ssize(weights.sharded_layers());
  LayerCollectives collectives(weights.sharded_layers(), transport);
  bool has_layer = false;
  const auto load_layer = [&](int64_t layer) {
    if (std::exchange(has_layer, true)) collectives.ReshardLayer();
    if (layer == 0) collectives.UnshardLayer(0);
    if (layer + 1 < layer_count) collectives.UnshardLayer(layer + 1);
    collectives.BindLayer(layer, /*needs_gradient=*/false);
    world.activity().RecordProgress();
  };

  // Each pass over the layers begins with an all-reduce that tells whether any rank needs one.
  weights.set_layer_loader([&](int64_t layer) {
    if (layer == 0) world.AllReduceAny(true);
    load_layer(layer);
  });
  std::exception_ptr stop_request;
  try {
    evaluate();
  } catch (const StopRequestedError&) {
    stop_request = std::current_exception();
  } catch (...) {
    weights.set_layer_loader(nullptr);
    throw;
  }
  weights.set_layer_loader(nullptr);

  while (world.AllReduceAny(false)) {
    for (int64_t layer = 0; layer < layer_count; ++layer) load_layer(layer);
  }
  if (has_layer) collectives.ReshardLayer();
  if (stop_request) std::rethrow_exception(stop_request);
}

}  // namespace baton
