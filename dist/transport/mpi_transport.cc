// The Transport for host memory: MPI send and receive, and ring collectives.
#include <algorithm>
#include <chrono>
#include <functional>
#include <future>
#include <span>
#include <utility>
#include <vector>

#include "base/logging.h"
#include "dist/comm/mpi_calls.h"
#include "dist/transport/pending_requests.h"
#include "dist/transport/progress_thread.h"
#include "dist/transport/ring_collectives.h"
#include "dist/transport/transport.h"

namespace baton {
namespace {

// MPI's counts are ints, so a larger transfer is split into several messages.
constexpr int64_t kMaxMessageBytes = int64_t{1} << 30;

struct MpiMessage {
  MPI_Request request = MPI_REQUEST_NULL;
  int size_bytes = 0;
  int peer_rank = 0;
  bool is_receive = false;
};

void WaitForMessages(std::vector<MpiMessage>& messages, const Communicator& communicator) {
  for (MpiMessage& message : messages) {
    const MPI_Status status = WaitForRequest(message.request, communicator, message.peer_rank);
    if (!message.is_receive) continue;
    int received_bytes = 0;
    CheckMpi(MPI_Get_count(&status, MPI_BYTE, &received_bytes));
    CHECK_EQ(received_bytes, message.size_bytes)
        << "rank " << message.peer_rank << " sent a message of the wrong size";
  }
}

// `collective` is a task of the progress thread. Rethrows its exception.
void WaitForCollective(const std::shared_future<void>& collective,
                       const Communicator& communicator) {
  communicator.WaitUntil(RankActivity::kAllRanks, [&] {
    return collective.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  });
  collective.get();
}

// A posted operation: the messages of a transfer, or a collective.
struct MpiOperation {
  std::vector<MpiMessage> messages;
  std::shared_future<void> collective;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(const World& world)
      : ring_{world.rank(), world.size(), world.communicator()},
        progress_thread_(/*should_poll_mpi=*/!world.is_single_host()) {}

  // Uses synchronous mode, because MPI's buffering of small sends would hide a deadlock that occurs
  // with NCCL. On one host the receiver copies directly from this process, even while it is busy.
  RequestId PostSend(const void* data, int64_t size_bytes, int peer_rank, std::any owner) override {
    const auto start_send = [&](int64_t offset, MpiMessage& message) {
      return MPI_Issend(static_cast<const char*>(data) + offset, message.size_bytes, MPI_BYTE,
                        peer_rank, kDataTag, GetMpiComm(ring_.communicator), &message.request);
    };
    return PostTransfer(size_bytes, peer_rank, std::move(owner), start_send);
  }

  RequestId PostReceive(void* data, int64_t size_bytes, int peer_rank, std::any owner) override {
    const auto start_receive = [&](int64_t offset, MpiMessage& message) {
      message.is_receive = true;
      return MPI_Irecv(static_cast<char*>(data) + offset, message.size_bytes, MPI_BYTE, peer_rank,
                       kDataTag, GetMpiComm(ring_.communicator), &message.request);
    };
    return PostTransfer(size_bytes, peer_rank, std::move(owner), start_receive);
  }

  void Wait(RequestId request_id) override {
    pending_.Complete(request_id, [this](MpiOperation& operation) { WaitForOperation(operation); });
  }

  void WaitAll() override {
    for (const std::shared_future<void>& all_reduce : std::exchange(all_reduces_, {}))
      WaitForCollective(all_reduce, ring_.communicator);
    pending_.CompleteAll([this](MpiOperation& operation) { WaitForOperation(operation); });
  }

  void AllReduceSum(void* data, int64_t element_count, ElementType type) override {
    WaitAll();
    ring_.AllReduceSum(data, element_count, type);
  }

  void PostAllReduceSum(void* data, int64_t element_count, ElementType type,
                        std::any owner) override {
    all_reduces_.push_back(SubmitCollective([=, keep_alive = std::move(owner)](const Ring& ring) {
      ring.AllReduceSum(data, element_count, type);
    }));
  }

  void AllGather(void* data, std::span<const int64_t> byte_offsets) override {
    WaitAll();
    ring_.AllGather(data, byte_offsets);
  }

  RequestId PostAllGather(void* data, int64_t shard_size_bytes, std::any owner) override {
    const auto all_gather = [=](const Ring& ring) {
      ring.AllGatherEqualShards(data, shard_size_bytes);
    };
    return pending_.Add({.collective = SubmitCollective(all_gather)}, std::move(owner));
  }

  RequestId PostReduceScatterSum(void* data, int64_t shard_element_count, ElementType type,
                                 std::any owner) override {
    const auto reduce_scatter = [=](const Ring& ring) {
      ring.ReduceScatterSum(data, shard_element_count, type);
    };
    return pending_.Add({.collective = SubmitCollective(reduce_scatter)}, std::move(owner));
  }

 private:
  // The progress thread runs collectives in order, and blocking ones follow a WaitAll(), so only
  // one uses the ring at a time.
  std::shared_future<void> SubmitCollective(std::function<void(const Ring&)> collective) {
    Ring background_ring = ring_;
    background_ring.is_background = true;
    return progress_thread_.Submit(std::bind_front(std::move(collective), background_ring));
  }

  void WaitForOperation(MpiOperation& operation) const {
    WaitForMessages(operation.messages, ring_.communicator);
    if (operation.collective.valid()) WaitForCollective(operation.collective, ring_.communicator);
  }

  // Calls `start_message(byte_offset, message)`, which returns an MPI error code, for each message.
  template <typename StartFunction>
  RequestId PostTransfer(int64_t size_bytes, int peer_rank, std::any owner,
                         StartFunction start_message) {
    CHECK(peer_rank >= 0 && peer_rank < ring_.size && peer_rank != ring_.rank)
        << "invalid peer_rank " << peer_rank << " on rank " << ring_.rank << " of " << ring_.size;
    // The last message is always short, or even empty, so that unequal sizes never match.
    std::vector<MpiMessage> messages(size_bytes / kMaxMessageBytes + 1);
    for (int64_t offset = 0; MpiMessage& message : messages) {
      message.size_bytes = static_cast<int>(std::min(kMaxMessageBytes, size_bytes - offset));
      message.peer_rank = peer_rank;
      CheckMpi(start_message(offset, message));
      offset += message.size_bytes;
    }
    return pending_.Add({.messages = std::move(messages)}, std::move(owner));
  }

  Ring ring_;
  ProgressThread progress_thread_;
  std::vector<std::shared_future<void>> all_reduces_;  // Posted, and run by `progress_thread_`.
  PendingRequests<MpiOperation> pending_;
};

}  // namespace

std::unique_ptr<Transport> MakeMpiTransport(const World& world) {
  return std::make_unique<MpiTransport>(world);
}

}  // namespace baton
