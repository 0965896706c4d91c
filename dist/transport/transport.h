// Point-to-point transfers and collectives on raw buffers. mpi_transport.cc implements them for
// host memory and nccl_transport.cc for GPU memory.
#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "dist/world/world.h"

namespace baton {

enum class ElementType { kFloat32, kFloat64 };

// Messages have no tags: between two ranks they match in the order posted, and both sides must
// pass the same size. A send may not complete until its receive is posted. Ranks are those of the
// World, which must outlive the transport; call it only from the thread that constructed that
// World. During stack unwinding the destructor never waits for a peer.
class Transport {
 public:
  using RequestId = int64_t;

  virtual ~Transport() = default;

  // Start a non-blocking transfer. `data` must stay valid and unused until the request is waited
  // for. Pass the object that owns it, such as a tensor, as `owner`, and the transport keeps that
  // alive until then. Otherwise stack unwinding could free memory that the peer is still accessing.
  virtual RequestId PostSend(const void* data, int64_t size_bytes, int peer_rank,
                             std::any owner = {}) = 0;
  virtual RequestId PostReceive(void* data, int64_t size_bytes, int peer_rank,
                                std::any owner = {}) = 0;

  // After this call the request's buffer may be read, modified or freed. On a GPU that applies to
  // later work on the compute stream, and the host does not block. Waiting again has no effect.
  virtual void Wait(RequestId request_id) = 0;
  // Blocks the host until all posted operations have completed.
  virtual void WaitAll() = 0;

  // Blocking in-place all-reduce, after an implicit WaitAll(). The result is bitwise identical on
  // all ranks, and in all runs on the same ranks.
  virtual void AllReduceSum(void* data, int64_t element_count, ElementType type) = 0;
  // The same all-reduce, overlapped with the caller's work. `data` is in use until the next
  // WaitAll() or blocking collective.
  virtual void PostAllReduceSum(void* data, int64_t element_count, ElementType type,
                                std::any owner = {}) = 0;

  // Blocking in-place all-gather, after an implicit WaitAll(). Rank r contributes the bytes
  // [byte_offsets[r], byte_offsets[r + 1]) of `data`.
  virtual void AllGather(void* data, std::span<const int64_t> byte_offsets) = 0;

  // Non-blocking in-place collectives on a buffer of equal shards, one for each rank in order. They
  // run in the order posted, and complete as transfers do, through Wait() or WaitAll(). On a GPU
  // a collective also waits for the transfers posted before it, and blocks those posted later.
  //
  // Fills in the other ranks' shards.
  virtual RequestId PostAllGather(void* data, int64_t shard_size_bytes, std::any owner = {}) = 0;
  // Leaves the sum over all ranks in this rank's shard, and unspecified values in the others. The
  // result is bitwise identical in all runs on the same ranks.
  virtual RequestId PostReduceScatterSum(void* data, int64_t shard_element_count, ElementType type,
                                         std::any owner = {}) = 0;
};

// Returns a transport for host memory.
std::unique_ptr<Transport> MakeMpiTransport(const World& world);

#ifndef BATON_CUDA
inline std::string GetGpuLibraryVersions() { return "built without CUDA"; }
#else
// Returns the versions of the CUDA runtime, the driver and NCCL, as one line of text.
std::string GetGpuLibraryVersions();

// Returns the CUDA device index for this rank. Collective. Throws a UserError if a rank sees no
// GPU, or if two ranks would use the same GPU and BATON_SHARE_GPU is not 1 (which tests set).
int SelectGpu(const World& world);

// Returns a transport for the memory of GPU `device_index`. Collective. `compute_stream` is the
// cudaStream_t on which the caller writes and reads its buffers. A failure to connect throws a
// UserError, and a later network failure a CommunicationError.
std::unique_ptr<Transport> MakeNcclTransport(const World& world, int device_index,
                                             void* compute_stream);
#endif

}  // namespace baton
