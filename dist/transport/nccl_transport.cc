// The Transport for GPU memory: NCCL's send, receive and collectives.
//
// All operations run in order on one communication stream, and events order them with the caller's
// compute stream:
//
//   compute stream:        producer ---+-- other kernels ------+-- consumer
//                           PostSend() |                Wait() |
//   communication stream:              +------ ncclSend -------+
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <format>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/logging.h"
#include "dist/comm/communication_error.h"
#include "dist/health/abort_monitor.h"
#include "dist/health/stall_detection.h"
#include "dist/transport/gpu_selection.h"
#include "dist/transport/pending_requests.h"
#include "dist/transport/transport.h"

namespace baton {
namespace {

// Ranks at most this far apart are connected at start-up, and others at their first message. Each
// connection costs GPU memory, and only a very short micro-batch in a long pipeline sends further.
constexpr int kMaxPreconnectDistance = 7;

void CheckCuda(cudaError_t code) {
  if (code == cudaSuccess) return;
  throw std::runtime_error(std::format("CUDA failed: {}", cudaGetErrorString(code)));
}

std::string FormatNcclError(ncclResult_t code) {
  return std::format("NCCL failed: {}. {}", ncclGetErrorString(code), ncclGetLastError(nullptr));
}

void CheckNccl(ncclResult_t code) {
  if (code == ncclSuccess) return;
  if (code == ncclUnhandledCudaError) throw std::runtime_error(FormatNcclError(code));
  throw CommunicationError(FormatNcclError(code));
}

ncclDataType_t GetNcclType(ElementType type) {
  return type == ElementType::kFloat32 ? ncclFloat32 : ncclFloat64;
}

// Calls `enqueue` inside an NCCL group. The group is closed even after an exception, since an open
// group would defer all later NCCL calls of this thread.
template <typename EnqueueFunction>
void RunInNcclGroup(EnqueueFunction enqueue) {
  CheckNccl(ncclGroupStart());
  try {
    enqueue();
  } catch (...) {
    ncclGroupEnd();
    throw;
  }
  CheckNccl(ncclGroupEnd());
}

// Frees a handle, except during stack unwinding: freeing can wait for the GPU, which may be waiting
// for a peer, and the process is about to exit anyway.
template <auto Free>
struct FreeUnlessUnwinding {
  void operator()(auto* handle) const {
    if (std::uncaught_exceptions() == 0) Free(handle);
  }
};

using CudaEvent = std::unique_ptr<CUevent_st, FreeUnlessUnwinding<cudaEventDestroy>>;
using CudaStream = std::unique_ptr<CUstream_st, FreeUnlessUnwinding<cudaStreamDestroy>>;
using CudaMemory = std::unique_ptr<void, FreeUnlessUnwinding<cudaFree>>;
using NcclCommunicator = std::unique_ptr<ncclComm, FreeUnlessUnwinding<ncclCommDestroy>>;

CudaEvent RecordEvent(cudaStream_t stream) {
  cudaEvent_t handle = nullptr;
  CheckCuda(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming));
  CudaEvent event(handle);
  CheckCuda(cudaEventRecord(handle, stream));
  return event;
}

bool IsEventComplete(const CudaEvent& event) {
  const cudaError_t code = cudaEventQuery(event.get());
  if (code == cudaErrorNotReady) {
    cudaGetLastError();  // Clears the code, so that the check after a kernel launch won't report
                         // it.
    return false;
  }
  CheckCuda(code);
  return true;
}

// The stream has the highest priority, so that a transfer doesn't queue behind compute kernels.
CudaStream CreateCommunicationStream(int device_index) {
  CheckCuda(cudaSetDevice(device_index));
  int lowest_priority = 0;
  int highest_priority = 0;
  CheckCuda(cudaDeviceGetStreamPriorityRange(&lowest_priority, &highest_priority));
  cudaStream_t stream = nullptr;
  CheckCuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, highest_priority));
  return CudaStream(stream);
}

// Collective. Rank 0 creates the NCCL unique ID, and MPI broadcasts it.
NcclCommunicator CreateNcclCommunicator(const World& world) {
  // Otherwise each algorithm connects at its first use, in a call that no abort can interrupt.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);
  ncclUniqueId id{};
  if (world.rank() == 0) CheckNccl(ncclGetUniqueId(&id));
  const std::string id_bytes = world.Broadcast(std::string(id.internal, sizeof(id.internal)));
  std::ranges::copy(id_bytes, id.internal);
  VLOG(1) << "ncclCommInitRank as rank " << world.rank() << " of " << world.size() << " on "
          << world.hostname();
  ncclComm_t handle = nullptr;
  world.activity().wait_target = RankActivity::kNcclConnection;
  const ncclResult_t code = ncclCommInitRank(&handle, world.size(), id, world.rank());
  world.activity().wait_target = RankActivity::kNotWaiting;
  world.activity().RecordProgress();
  CheckNccl(code);
  return NcclCommunicator(handle);
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(const World& world, int device_index, cudaStream_t compute_stream)
      : rank_(world.rank()),
        world_size_(world.size()),
        communicator_(world.communicator()),
        compute_stream_(compute_stream),
        stream_(CreateCommunicationStream(device_index)),
        nccl_(CreateNcclCommunicator(world)),
        monitor_(
            communicator_, [this] { return GetAsyncError(); },
            [this] { ncclCommAbort(nccl_.release()); }) {}

  // The process continues after a failed attempt, so that attempt's transfers must not keep the GPU
  // blocked or their buffers allocated.
  // NOLINTNEXTLINE(bugprone-exception-escape): CompleteAll() passes only valid IDs to Complete().
  ~NcclTransport() override {
    communicator_.activity->wait_target = RankActivity::kNotWaiting;
    if (std::uncaught_exceptions() == 0 || communicator_.attempt == 0) return;
    monitor_.Abort();
    if (cudaStreamSynchronize(stream_.get()) == cudaSuccess) ReleaseBuffers();
  }

  // Exchanges one float with each nearby rank and runs one all-reduce. NCCL connects two ranks at
  // their first message in each direction, and blocks the host to do so.
  void ConnectNearbyPeers() {
    void* memory = nullptr;
    const size_t size_bytes = (2 * kMaxPreconnectDistance + 1) * sizeof(float);
    CheckCuda(cudaMalloc(&memory, size_bytes));
    const CudaMemory owner(memory);
    CheckCuda(cudaMemsetAsync(memory, 0, size_bytes, stream_.get()));
    // The value from `peer_rank` is received at own_value[peer_rank - rank_].
    float* const own_value = static_cast<float*>(memory) + kMaxPreconnectDistance;
    PostOperation(RankActivity::kNcclConnection, {}, [&] {
      RunInNcclGroup([&] {
        const int first_rank = std::max(0, rank_ - kMaxPreconnectDistance);
        const int last_rank = std::min(world_size_ - 1, rank_ + kMaxPreconnectDistance);
        for (int peer_rank = first_rank; peer_rank <= last_rank; ++peer_rank) {
          if (peer_rank == rank_) continue;
          CheckNccl(ncclSend(own_value, 1, ncclFloat32, peer_rank, nccl_.get(), stream_.get()));
          CheckNccl(ncclRecv(own_value + (peer_rank - rank_), 1, ncclFloat32, peer_rank,
                             nccl_.get(), stream_.get()));
        }
      });
      EnqueueAllReduce(own_value, 1, ElementType::kFloat32);
    });
    WaitAll();
  }

  // The nccl send of a memory state or its gradient to another rank of the pipeline.
  RequestId PostSend(const void* data, int64_t size_bytes, int peer_rank, std::any owner) override {
    return PostOperation(peer_rank, std::move(owner), [&] {
      CheckNccl(ncclSend(data, size_bytes, ncclChar, peer_rank, nccl_.get(), stream_.get()));
    });
  }

  RequestId PostReceive(void* data, int64_t size_bytes, int peer_rank, std::any owner) override {
    return PostOperation(peer_rank, std::move(owner), [&] {
      CheckNccl(ncclRecv(data, size_bytes, ncclChar, peer_rank, nccl_.get(), stream_.get()));
    });
  }

  // The owner is released before the operation ends on the GPU. An allocator that reuses the buffer
  // on the compute stream is safe, since that stream waits for the operation first.
  void Wait(RequestId request_id) override {
    pending_.Complete(request_id, [&](int64_t sequence_number) {
      const auto operation = in_flight_.find(sequence_number);
      if (operation != in_flight_.end()) {
        CheckCuda(cudaStreamWaitEvent(compute_stream_, operation->second.completion.get(), 0));
      }
    });
  }

  void WaitAll() override {
    while (!in_flight_.empty()) {
      communicator_.WaitUntil(in_flight_.begin()->second.wait_target,
                              [&] { return TryRetireOldest(); });
    }
    ReleaseBuffers();
  }

  // Stream order puts the all-reduce after all earlier operations, so one WaitAll() suffices.
  void AllReduceSum(void* data, int64_t element_count, ElementType type) override {
    PostAllReduceSum(data, element_count, type, {});
    WaitAll();
  }

  void PostAllReduceSum(void* data, int64_t element_count, ElementType type,
                        std::any owner) override {
    PostOperation(RankActivity::kAllRanks, std::move(owner),
                  [&] { EnqueueAllReduce(data, element_count, type); });
  }

  // One broadcast per rank, since ncclAllGather requires slices of equal size.
  void AllGather(void* data, std::span<const int64_t> byte_offsets) override {
    PostOperation(RankActivity::kAllRanks, {}, [&] {
      RunInNcclGroup([&] {
        for (int root = 0; root < world_size_; ++root) {
          char* const slice = static_cast<char*>(data) + byte_offsets[root];
          CheckNccl(ncclBroadcast(slice, slice, byte_offsets[root + 1] - byte_offsets[root],
                                  ncclChar, root, nccl_.get(), stream_.get()));
        }
      });
    });
    WaitAll();
  }

  // NCCL works in place if the smaller buffer is this rank's shard of the larger one.
  RequestId PostAllGather(void* data, int64_t shard_size_bytes, std::any owner) override {
    return PostOperation(RankActivity::kAllRanks, std::move(owner), [&] {
      const char* const shard = static_cast<char*>(data) + rank_ * shard_size_bytes;
      CheckNccl(ncclAllGather(shard, data, shard_size_bytes, ncclChar, nccl_.get(), stream_.get()));
    });
  }

  RequestId PostReduceScatterSum(void* data, int64_t shard_element_count, ElementType type,
                                 std::any owner) override {
    return PostOperation(RankActivity::kAllRanks, std::move(owner), [&] {
      const int64_t element_bytes = type == ElementType::kFloat32 ? sizeof(float) : sizeof(double);
      char* const shard = static_cast<char*>(data) + rank_ * shard_element_count * element_bytes;
      CheckNccl(ncclReduceScatter(data, shard, shard_element_count, GetNcclType(type), ncclSum,
                                  nccl_.get(), stream_.get()));
    });
  }

 private:
  struct Operation {
    int wait_target;
    CudaEvent completion;
  };

  // Calls `enqueue`, which adds NCCL calls to `stream_`, after the work that is on the compute
  // stream. `wait_target` is the peer's rank, RankActivity::kAllRanks or kNcclConnection. This rank
  // counts as waiting until WaitAll() returns, since it can block in any CUDA call until then.
  template <typename EnqueueFunction>
  RequestId PostOperation(int wait_target, std::any owner, EnqueueFunction enqueue) {
    communicator_.activity->wait_target =
        wait_target == RankActivity::kNcclConnection ? wait_target : RankActivity::kGpuTransfer;
    while (!in_flight_.empty() && TryRetireOldest()) {
    }
    // A receive waits too: earlier kernels may still use memory that the allocator has recycled.
    CheckCuda(cudaStreamWaitEvent(stream_.get(), RecordEvent(compute_stream_).get(), 0));
    monitor_.RunUnlessAborted(enqueue);
    in_flight_.emplace(posted_count_, Operation{wait_target, RecordEvent(stream_.get())});
    return pending_.Add(posted_count_++, std::move(owner));
  }

  void EnqueueAllReduce(void* data, int64_t element_count, ElementType type) {
    CheckNccl(ncclAllReduce(data, data, element_count, GetNcclType(type), ncclSum, nccl_.get(),
                            stream_.get()));
  }

  // Removes the oldest operation and returns true if it has completed. Throws after an abort, since
  // an operation never completes by itself after a network error.
  bool TryRetireOldest() {
    const bool is_complete = IsEventComplete(in_flight_.begin()->second.completion);
    monitor_.ThrowIfAborted();
    if (is_complete) in_flight_.erase(in_flight_.begin());
    return is_complete;
  }

  void ReleaseBuffers() {
    pending_.CompleteAll([](int64_t /*sequence_number*/) {});
  }

  std::optional<std::string> GetAsyncError() const {
    ncclResult_t async_code = ncclSuccess;
    const ncclResult_t code = ncclCommGetAsyncError(nccl_.get(), &async_code);
    if (code == ncclSuccess && async_code == ncclSuccess) return std::nullopt;
    return FormatNcclError(code != ncclSuccess ? code : async_code);
  }

  int rank_;
  int world_size_;
  Communicator communicator_;
  cudaStream_t compute_stream_;
  CudaStream stream_;  // The communication stream.
  NcclCommunicator nccl_;
  // By sequence number. An operation stays here until it completes on the GPU, even after Wait().
  std::map<int64_t, Operation> in_flight_;
  int64_t posted_count_ = 0;
  PendingRequests<int64_t> pending_;  // The handles are sequence numbers.
  AbortMonitor monitor_;              // Last, so that its thread ends before `nccl_` is destroyed.
};

}  // namespace

std::string GetGpuLibraryVersions() {
  int cuda = 0, driver = 0, nccl = 0;
  cudaRuntimeGetVersion(&cuda);
  cudaDriverGetVersion(&driver);
  ncclGetVersion(&nccl);
  return std::format("CUDA {}.{}, a driver for {}.{}, NCCL {}.{}.{}", cuda / 1000, cuda % 1000 / 10,
                     driver / 1000, driver % 1000 / 10, nccl / 10000, nccl % 10000 / 100,
                     nccl % 100);
}

int SelectGpu(const World& world) {
  int device_count = 0;
  // This is an error on a host without a driver, and a count of 0 on one without GPUs.
  if (cudaGetDeviceCount(&device_count) != cudaSuccess) device_count = 0;
  std::vector<std::string> visible_uuids(device_count);
  for (int device_index = 0; device_index < device_count; ++device_index) {
    cudaDeviceProp properties{};
    CheckCuda(cudaGetDeviceProperties(&properties, device_index));
    visible_uuids[device_index].assign(properties.uuid.bytes, sizeof(properties.uuid.bytes));
  }
  return SelectGpuFromVisible(world, visible_uuids);
}

std::unique_ptr<Transport> MakeNcclTransport(const World& world, int device_index,
                                             void* compute_stream) {
  // With one rank a transport never accesses a buffer, so NCCL's start-up time can be saved.
  if (world.size() == 1) return MakeMpiTransport(world);
  try {
    auto transport = std::make_unique<NcclTransport>(world, device_index,
                                                     static_cast<cudaStream_t>(compute_stream));
    transport->ConnectNearbyPeers();
    VLOG(1) << "NCCL is connected on GPU " << device_index << ": " << GetGpuLibraryVersions();
    return transport;
  } catch (const CommunicationError& error) {
    const std::string interface = GetEnvironmentVariable("NCCL_SOCKET_IFNAME");
    throw UserError(
        "rank {} on {} could not connect to the other ranks with NCCL_SOCKET_IFNAME{}: {}\n{}",
        world.communicator().first_rank + world.rank(), world.hostname(),
        interface.empty() ? " unset" : "=" + interface, error.what(), kNcclInterfaceAdvice);
  }
}

}  // namespace baton
