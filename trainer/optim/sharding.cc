#include "trainer/optim/sharding.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "base/arithmetic.h"

namespace baton {

ShardBounds SplitElements(int64_t begin, int64_t end, int world_size) {
  const int64_t block_count = (end - begin) / kParameterAlignment;
  ShardBounds bounds;
  for (int rank = 0; rank <= world_size; ++rank)
    bounds.push_back(begin + block_count * rank / world_size * kParameterAlignment);
  return bounds;
}

ShardBounds SplitWholeParameters(std::span<const Parameter> parameters, int world_size) {
  const int64_t end = GetEndOffset(parameters, std::nullopt);
  ShardBounds bounds;
  for (int rank = 0; rank <= world_size; ++rank) {
    const auto first =
        std::ranges::lower_bound(parameters, end * rank / world_size, {}, &Parameter::offset);
    bounds.push_back(first == parameters.end() ? end : first->offset);
  }
  return bounds;
}

int64_t GetEndOffset(std::span<const Parameter> parameters, std::optional<int64_t> sharded_layer) {
  int64_t end = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.sharded_layer == sharded_layer) end = parameter.offset + parameter.master.numel();
  }
  return CeilDivide(end, kParameterAlignment) * kParameterAlignment;
}

ShardBounds GetLayerBounds(const ShardedLayer& layer, int world_size) {
  return SplitElements(0, layer.shard().master.numel() * world_size, world_size);
}

Parameter SliceLayerShard(const ParameterStore& weights, int64_t layer, ShardRange range) {
  const Parameter& shard = weights.sharded_layers()[layer].shard();
  const int64_t begin = std::clamp<int64_t>(range.begin - shard.offset, 0, shard.master.numel());
  const int64_t end = std::clamp<int64_t>(range.end - shard.offset, begin, shard.master.numel());
  Parameter slice = shard.SliceRows(begin, end - begin);
  slice.sharded_layer = layer;
  return slice;
}

void AllGatherShards(const OptimizerSharding& sharding, const ShardBounds& bounds,
                     const at::Tensor& buffer, int64_t buffer_offset) {
  if (!sharding.is_sharded()) return;
  RECORD_USER_SCOPE("gathering");
  std::vector<int64_t> byte_offsets;
  byte_offsets.reserve(bounds.size());
  for (const int64_t bound : bounds) {
    byte_offsets.push_back(std::clamp<int64_t>(bound - buffer_offset, 0, buffer.numel()) *
                           buffer.element_size());
  }
  sharding.transport->AllGather(buffer.data_ptr(), byte_offsets);
}

// In round k, ranks r and s exchange their messages if r + s = k modulo the world size, and the
// lower rank sends first. So all ranks follow one order, which can't deadlock even if every message
// blocks, as with NCCL, and the pairs of a round run in parallel.
void ExchangeTensors(const OptimizerSharding& sharding, std::span<const at::Tensor> outgoing,
                     std::span<const at::Tensor> incoming) {
  RECORD_USER_SCOPE("gathering");
  Transport& transport = *sharding.transport;
  const auto has_elements = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.numel() > 0;
  };
  std::vector<Transport::RequestId> request_ids;
  for (int round = 0; round < sharding.world_size; ++round) {
    const int peer_rank = (round - sharding.rank + sharding.world_size) % sharding.world_size;
    const at::Tensor& source = outgoing[peer_rank];
    const at::Tensor& destination = incoming[peer_rank];
    if (peer_rank == sharding.rank) {
      if (has_elements(source)) destination.copy_(source);
      continue;
    }
    const bool should_send_first = sharding.rank < peer_rank;
    for (const bool is_send : {should_send_first, !should_send_first}) {
      const at::Tensor& tensor = is_send ? source : destination;
      if (!has_elements(tensor)) continue;
      const auto size_bytes = static_cast<int64_t>(tensor.nbytes());
      request_ids.push_back(
          is_send ? transport.PostSend(tensor.const_data_ptr(), size_bytes, peer_rank, tensor)
                  : transport.PostReceive(tensor.data_ptr(), size_bytes, peer_rank, tensor));
    }
  }
  for (const Transport::RequestId request_id : request_ids) transport.Wait(request_id);
}

}  // namespace baton
