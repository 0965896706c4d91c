// Message tags, error checking and waiting, for the source files that call MPI.
#pragma once

#include <mpi.h>

#include <array>
#include <format>
#include <stdexcept>

#include "dist/comm/communicator.h"

namespace baton {

enum MpiTag {
  kDataTag,       // Point-to-point transfers of the MPI transport.
  kCandidateTag,  // World::AbortJob(): the sender has an error to print.
  kElectedTag,    // World::AbortJob(): the sender prints its error.
  kRingTag,       // Ring collectives.
  kWatchdogTag,   // Heartbeats and their replies.
};

inline MPI_Comm GetMpiComm(const Communicator& communicator) {
  return MPI_Comm_f2c(communicator.mpi_handle);
}

// Throws std::runtime_error unless `code` is MPI_SUCCESS.
inline void CheckMpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw std::runtime_error(std::format("MPI failed: {}", text.data()));
}

// Replaces MPI_Wait, which spins for the whole wait and cannot be cancelled. `peer_rank` is as for
// Communicator::WaitUntil().
inline MPI_Status WaitForRequest(MPI_Request& request, const Communicator& communicator,
                                 int peer_rank = RankActivity::kAllRanks) {
  MPI_Status status;
  communicator.WaitUntil(peer_rank, [&] {
    int is_complete = 0;
    CheckMpi(MPI_Test(&request, &is_complete, &status));
    return is_complete != 0;
  });
  return status;
}

}  // namespace baton
