// The tensors that one cell has produced and another has yet to consume, or their gradients. These
// are the only tensors that cross cells, so they are also what ranks send to each other.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <map>
#include <optional>
#include <utility>

#include "dist/transport/transport.h"
#include "trainer/step/trace.h"

namespace baton {

// Identifies a tensor between two cells by the cell that consumes it.
struct Edge {
  enum class Kind {
    kMemoryState,   // From the previous segment. `index` is the slot in MemoryState.
    kHiddenStates,  // From the same segment's previous layer. `index` is the layer that reads it.
  };

  int micro_batch_index = 0;
  int segment_index = 0;
  Kind kind = Kind::kMemoryState;
  int index = 0;

  auto operator<=>(const Edge&) const = default;
};

// A map from edges to tensors, some of which may still be in transit from another rank.
class ActivationBuffers {
 public:
  // `trace` may be null.
  ActivationBuffers(Transport& transport, Trace* trace) : transport_(transport), trace_(trace) {}

  bool Contains(const Edge& edge) const { return entries_.contains(edge); }

  // Stores `tensor`, detached from autograd. An undefined tensor is ignored.
  void Put(const Edge& edge, const at::Tensor& tensor) {
    if (tensor.defined()) entries_[edge] = {.tensor = tensor.detach()};
  }

  // Like Put(), but adds `tensor` to the one at `edge`, if there is one.
  void Accumulate(const Edge& edge, const at::Tensor& tensor) {
    if (!tensor.defined()) return;
    const at::Tensor previous = Take(edge);
    Put(edge, previous.defined() ? previous.add(tensor) : tensor);
  }

  // Returns the tensor at `edge`, after waiting for its receive, or an undefined one if there is
  // none. Removes it unless `should_keep`.
  at::Tensor Take(const Edge& edge, bool should_keep = false) {
    const auto entry = entries_.find(edge);
    if (entry == entries_.end()) return {};
    const at::Tensor tensor = entry->second.tensor;
    if (const auto request_id = std::exchange(entry->second.pending_receive, std::nullopt)) {
      RECORD_USER_SCOPE("waiting for a peer");
      const Trace::Scope trace_scope(trace_, "waiting for a peer");
      transport_.Wait(*request_id);
    }
    if (!should_keep) entries_.erase(entry);
    return tensor;
  }

  // Removes the tensor at `edge` and posts a non-blocking send of it.
  void Send(const Edge& edge, int peer_rank) {
    const at::Tensor tensor = Take(edge).contiguous();
    transport_.PostSend(tensor.const_data_ptr(), tensor.nbytes(), peer_rank, tensor);
  }

  // Posts a non-blocking receive into `buffer`, and stores that at `edge`.
  void Receive(const Edge& edge, const at::Tensor& buffer, int peer_rank) {
    entries_[edge] = {
        buffer, transport_.PostReceive(buffer.data_ptr(), buffer.nbytes(), peer_rank, buffer)};
  }

 private:
  struct Entry {
    at::Tensor tensor;
    std::optional<Transport::RequestId> pending_receive;
  };

  Transport& transport_;
  Trace* trace_;
  std::map<Edge, Entry> entries_;
};

}  // namespace baton
