// A copyable handle to the ranks of a World, for transports and their threads.
#pragma once

#include <memory>

#include "dist/comm/poll.h"
#include "dist/comm/rank_activity.h"

namespace baton {

// An MPI communicator, plus what a wait on it needs for stall detection and cancellation. A copy
// may outlive its World.
struct Communicator {
  // Returns true once the group has cancelled `attempt` because one of its ranks failed.
  bool IsCancelled() const { return attempt > 0 && activity->cancelled_attempt >= attempt; }

  // Polls `is_done` until it returns true, and meanwhile shows the Watchdog that this rank waits
  // for `peer_rank`: a rank of this communicator, or a negative RankActivity::wait_target. Throws
  // PeerFailedError if the attempt is cancelled.
  template <typename Predicate>
  void WaitUntil(int peer_rank, Predicate is_done) const {
    activity->wait_target = peer_rank < 0 ? peer_rank : first_rank + peer_rank;
    PollUntil([&] {
      if (IsCancelled()) throw PeerFailedError();
      return is_done();
    });
    activity->wait_target = RankActivity::kNotWaiting;
    activity->RecordProgress();
  }

  int mpi_handle = 0;  // The Fortran handle of the MPI_Comm, so that this header needs no <mpi.h>.
  int first_rank = 0;  // The global rank of this communicator's rank 0.
  int attempt = 0;     // From 1 inside World::RunWithErrorPropagation(), and otherwise 0.
  std::shared_ptr<RankActivity> activity = std::make_shared<RankActivity>();
};

}  // namespace baton
