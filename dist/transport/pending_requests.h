// A transport's table of requests that were posted and not yet waited for.
#pragma once

#include <any>
#include <map>
#include <memory>
#include <tuple>
#include <utility>

#include "base/logging.h"
#include "dist/transport/transport.h"

namespace baton {

// Maps each request ID to the `Handle` that the transport waits on, and keeps the owner of the
// request's buffer alive.
template <typename Handle>
class PendingRequests {
 public:
  PendingRequests() = default;
  PendingRequests(const PendingRequests&) = delete;
  PendingRequests& operator=(const PendingRequests&) = delete;
  // Requests remain only during stack unwinding. Their peers may access the buffers until the job
  // ends, so the owners are leaked on purpose.
  ~PendingRequests() {
    if (!entries_->empty()) std::ignore = entries_.release();
  }

  Transport::RequestId Add(Handle handle, std::any owner) {
    entries_->emplace(next_id_, Entry{std::move(handle), std::move(owner)});
    return next_id_++;
  }

  // If `request_id` is still pending, calls `wait` on its handle and then releases its owner.
  template <typename WaitFunction>
  void Complete(Transport::RequestId request_id, WaitFunction wait) {
    CHECK(request_id >= 0 && request_id < next_id_)
        << "request " << request_id << " is not among the " << next_id_ << " of this transport";
    const auto entry = entries_->find(request_id);
    if (entry == entries_->end()) return;
    wait(entry->second.handle);
    entries_->erase(entry);
  }

  // Completes all pending requests, in the order in which they were added.
  template <typename WaitFunction>
  void CompleteAll(WaitFunction wait) {
    while (!entries_->empty()) Complete(entries_->begin()->first, wait);
  }

 private:
  struct Entry {
    Handle handle;
    std::any owner;
  };
  using Entries = std::map<Transport::RequestId, Entry>;

  std::unique_ptr<Entries> entries_ = std::make_unique<Entries>();
  Transport::RequestId next_id_ = 0;
};

}  // namespace baton
