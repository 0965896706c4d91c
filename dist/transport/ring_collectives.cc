// The all-reduce is a reduce-scatter followed by an all-gather, so each element is summed once, in
// a fixed order. MPI_Allreduce does not guarantee that, and Open MPI's allocates a temporary buffer
// about as large as the data.
//
// With three ranks, whose slices are a, b and c ("a01" is a summed over ranks 0 and 1):
//
//                         rank 0 -> 1    rank 1 -> 2    rank 2 -> 0
//   reduce-scatter  1:    a0             b1             c2
//                   2:    c20            a01            b12
//   all-gather      1:    b120           c201           a012
//                   2:    a012           b120           c201
#include "dist/transport/ring_collectives.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "dist/comm/mpi_calls.h"

namespace baton {
namespace {

using Bytes = std::span<std::byte>;

// The size of one message: small enough to still be in the cache when it is added.
constexpr size_t kChunkBytes = size_t{1} << 19;

// Returns up to kChunkBytes of `slice`, starting at the byte `offset`.
Bytes GetChunk(Bytes slice, size_t offset) {
  return slice.subspan(offset, std::min(kChunkBytes, slice.size() - offset));
}

void ThrowIfCancelled(const Ring& ring) {
  if (ring.communicator.IsCancelled()) throw PeerFailedError();
}

void WaitForChunk(const Ring& ring, MPI_Request& request, int peer_rank) {
  if (!ring.is_background) {
    WaitForRequest(request, ring.communicator, peer_rank);
    return;
  }
  PollUntil([&] {
    ThrowIfCancelled(ring);
    int is_complete = 0;
    CheckMpi(MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE));
    return is_complete != 0;
  });
  ring.communicator.activity->RecordProgress();
}

// Runs size - 1 steps. Each rank first sends slice `rank + first_slice_shift` to the next rank, and
// in each later step forwards the slice that it received in the previous one. For each incoming
// chunk it calls `handle_chunk(receive, chunk)`, where `chunk` is the corresponding part of `data`
// and `receive(buffer)` receives the message into `buffer`.
template <typename ChunkHandler>
void RunRingPass(const Ring& ring, void* data, std::span<const int64_t> byte_offsets,
                 int first_slice_shift, const ChunkHandler& handle_chunk) {
  // These messages would match a receive of the cancelled pass, whose buffer may have been freed.
  ThrowIfCancelled(ring);
  const auto get_slice = [&](int shift) {
    const int index = (ring.rank + shift + ring.size) % ring.size;
    return Bytes(static_cast<std::byte*>(data) + byte_offsets[index],
                 byte_offsets[index + 1] - byte_offsets[index]);
  };
  const int previous_rank = (ring.rank + ring.size - 1) % ring.size;
  const int next_rank = (ring.rank + 1) % ring.size;
  const auto receive = [&](Bytes buffer) {
    MPI_Request request = MPI_REQUEST_NULL;
    CheckMpi(MPI_Irecv(buffer.data(), static_cast<int>(buffer.size()), MPI_BYTE, previous_rank,
                       kRingTag, GetMpiComm(ring.communicator), &request));
    WaitForChunk(ring, request, previous_rank);
  };
  std::vector<MPI_Request> send_requests;
  for (int step = 0; step < ring.size - 1; ++step) {
    const Bytes outgoing = get_slice(first_slice_shift - step);
    for (size_t offset = 0; offset < outgoing.size(); offset += kChunkBytes) {
      const Bytes chunk = GetChunk(outgoing, offset);
      CheckMpi(MPI_Isend(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE, next_rank,
                         kRingTag, GetMpiComm(ring.communicator), &send_requests.emplace_back()));
    }
    const Bytes incoming = get_slice(first_slice_shift - step - 1);
    for (size_t offset = 0; offset < incoming.size(); offset += kChunkBytes)
      handle_chunk(receive, GetChunk(incoming, offset));
  }
  for (MPI_Request& request : send_requests) WaitForChunk(ring, request, next_rank);
}

constexpr auto kReceiveInPlace = [](const auto& receive, Bytes chunk) { receive(chunk); };

// Returns the byte offsets of one slice for each rank, whose sizes differ by at most one element.
std::vector<int64_t> SplitEvenly(const Ring& ring, int64_t element_count, int64_t element_bytes) {
  std::vector<int64_t> byte_offsets(ring.size + 1);
  for (int rank = 0; rank <= ring.size; ++rank)
    byte_offsets[rank] = element_count * rank / ring.size * element_bytes;
  return byte_offsets;
}

// Leaves the complete sum of slice `rank + result_shift` on each rank. Returns the slices' offsets.
template <typename T>
std::vector<int64_t> RunReduceScatter(const Ring& ring, T* data, int64_t element_count,
                                      int result_shift) {
  std::vector<int64_t> byte_offsets = SplitEvenly(ring, element_count, sizeof(T));
  const auto scratch = std::make_unique_for_overwrite<T[]>(kChunkBytes / sizeof(T));
  const auto receive_and_add = [&](const auto& receive, Bytes chunk) {
    const std::span<T> addends(scratch.get(), chunk.size() / sizeof(T));
    receive(std::as_writable_bytes(addends));
    T* const sums = reinterpret_cast<T*>(chunk.data());
    for (size_t i = 0; i < addends.size(); ++i) sums[i] += addends[i];
  };
  RunRingPass(ring, data, byte_offsets, result_shift - 1, receive_and_add);
  return byte_offsets;
}

std::vector<int64_t> RunReduceScatter(const Ring& ring, void* data, int64_t element_count,
                                      ElementType type, int result_shift) {
  return type == ElementType::kFloat32
             ? RunReduceScatter(ring, static_cast<float*>(data), element_count, result_shift)
             : RunReduceScatter(ring, static_cast<double*>(data), element_count, result_shift);
}

}  // namespace

void Ring::AllReduceSum(void* data, int64_t element_count, ElementType type) const {
  const std::vector<int64_t> byte_offsets =
      RunReduceScatter(*this, data, element_count, type, /*result_shift=*/1);
  RunRingPass(*this, data, byte_offsets, /*first_slice_shift=*/1, kReceiveInPlace);
}

void Ring::AllGather(void* data, std::span<const int64_t> byte_offsets) const {
  RunRingPass(*this, data, byte_offsets, /*first_slice_shift=*/0, kReceiveInPlace);
}

void Ring::AllGatherEqualShards(void* data, int64_t shard_size_bytes) const {
  AllGather(data, SplitEvenly(*this, size, shard_size_bytes));
}

void Ring::ReduceScatterSum(void* data, int64_t shard_element_count, ElementType type) const {
  RunReduceScatter(*this, data, shard_element_count * size, type, /*result_shift=*/0);
}

}  // namespace baton
