// World::SplitIntoGroups() and World::RunWithErrorPropagation(): groups of ranks that work and fail
// independently of each other, such as those that run the trials of a sweep.
#include <algorithm>

#include "base/logging.h"
#include "dist/comm/communication_error.h"
#include "dist/comm/mpi_calls.h"
#include "dist/health/watchdog.h"
#include "dist/world/world.h"

namespace baton {
namespace {

// A rank's outcome in an attempt is this character, followed by the error message. The outcome with
// the lowest tag is reported.
enum OutcomeTag : char { kPrimaryError = '0', kSecondaryError = '1', kNoError = '2' };

}  // namespace

std::unique_ptr<World> World::SplitIntoGroups(int group_size) const {
  CHECK(group_size >= 1 && size_ % group_size == 0)
      << "group_size " << group_size << " does not divide the world size " << size_;
  Communicator group = communicator_;
  group.first_rank += rank_ - rank_ % group_size;
  if (group_size > 1) {
    MPI_Comm group_comm = MPI_COMM_NULL;
    CheckMpi(MPI_Comm_split(GetMpiComm(communicator_), rank_ / group_size, rank_, &group_comm));
    group.mpi_handle = MPI_Comm_c2f(group_comm);
  }
  return std::unique_ptr<World>(new World(*this, group, rank_ % group_size, group_size));
}

// When `work` throws on rank 1 while rank 0 waits for a message from it:
//   1. Rank 1 sets `failed_attempt` and waits in the AllGather() of the outcomes.
//   2. The Watchdog sees that both ranks wait without progress, and sets `cancelled_attempt`.
//   3. Rank 0's wait throws PeerFailedError, and it joins the AllGather().
std::optional<std::string> World::RunWithErrorPropagation(
    const std::function<void(const World&)>& work) {
  // A failure leaves messages and collectives incomplete, so each attempt duplicates the MPI_Comm.
  Communicator attempt_communicator = communicator_;
  const int attempt = attempt_communicator.attempt = ++attempt_count_;
  MPI_Comm attempt_comm = MPI_COMM_NULL;
  if (size_ > 1) {
    MPI_Request request = MPI_REQUEST_NULL;
    CheckMpi(MPI_Comm_idup(GetMpiComm(communicator_), &attempt_comm, &request));
    WaitForRequest(request, communicator_);
    attempt_communicator.mpi_handle = MPI_Comm_c2f(attempt_comm);
  }
  activity().group_first_rank = communicator_.first_rank;
  std::string outcome(1, kNoError);
  try {
    work(World(*this, attempt_communicator, rank_, size_));
  } catch (const PeerFailedError&) {
    CHECK_GT(size_, 1) << "attempt " << attempt << " threw PeerFailedError but has no peer";
  } catch (const std::exception& error) {
    const bool is_secondary = attempt_communicator.IsCancelled() ||
                              dynamic_cast<const CommunicationError*>(&error) != nullptr;
    outcome = std::string(1, is_secondary ? kSecondaryError : kPrimaryError) + error.what();
    activity().RecordProgress();  // The timeout for cancelling the attempt starts here.
    activity().failed_attempt = attempt;
    // Last, since a log write blocks on a hung file system.
    LOG(ERROR) << "attempt " << attempt << " failed on this rank: " << error.what();
  }
  const std::vector<std::string> outcomes = AllGather(outcome);
  activity().failed_attempt = 0;
  activity().step = 0;
  activity().group_first_rank = RankActivity::kNoGroup;
  const std::string& reported =
      *std::ranges::min_element(outcomes, {}, [](const std::string& text) { return text.front(); });
  if (reported.front() != kNoError) {
    activity().cancelled_attempt = attempt;  // Ends the wait of a transport's progress thread.
    return reported.substr(1);
  }
  if (size_ > 1) MPI_Comm_free(&attempt_comm);
  return std::nullopt;
}

}  // namespace baton
