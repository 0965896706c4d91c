// World::AbortJob(). Ranks that have not failed may be busy for hours, so the failed ranks elect
// the one that prints its error without any collective. MPI errors are ignored in this file, since
// the process exits anyway.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <format>
#include <fstream>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

#include "base/environment.h"
#include "base/logging.h"
#include "dist/comm/mpi_calls.h"
#include "dist/world/world.h"

namespace baton {
namespace {

// Far longer than a message takes, so that two simultaneous candidates see each other.
constexpr std::chrono::milliseconds kElectionDuration(250);
// How long a rank that lost the election waits to be killed before it assumes the winner is dead.
constexpr std::chrono::seconds kTerminationTimeout(30);
constexpr std::chrono::seconds kWriteTimeout(2);

// Runs `write` on a detached thread and waits for at most kWriteTimeout, since a hung file system
// may be the reason for the abort.
void WriteWithTimeout(std::function<void()> write) {
  std::packaged_task<void()> task(std::move(write));
  const std::future<void> completion = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return;  // The process is out of memory or threads, and must still exit with its own code.
  }
  completion.wait_for(kWriteTimeout);
}

// Sends an empty message with `tag` to every other rank, without waiting.
void NotifyAllPeers(const World& world, MpiTag tag) {
  for (int peer_rank = 0; peer_rank < world.size(); ++peer_rank) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (peer_rank != world.rank() &&
        MPI_Isend(nullptr, 0, MPI_BYTE, peer_rank, tag, MPI_COMM_WORLD, &request) == MPI_SUCCESS) {
      MPI_Request_free(&request);
    }
  }
}

bool HasMessage(int source_rank, MpiTag tag) {
  int has_message = 0;
  MPI_Iprobe(source_rank, tag, MPI_COMM_WORLD, &has_message, MPI_STATUS_IGNORE);
  return has_message != 0;
}

// Returns true if this rank is to print its error. The lowest candidate wins, unless a higher one
// has already been elected.
bool RunElection(const World& world) {
  const auto has_lost = [&] {
    for (int lower_rank = 0; lower_rank < world.rank(); ++lower_rank) {
      if (HasMessage(lower_rank, kCandidateTag)) return true;
    }
    return HasMessage(MPI_ANY_SOURCE, kElectedTag);
  };
  NotifyAllPeers(world, kCandidateTag);
  if (PollUntil(has_lost, kElectionDuration)) return false;
  NotifyAllPeers(world, kElectedTag);
  return true;
}

}  // namespace

void World::SetLogFile(const std::string& path) const {
  const std::scoped_lock lock(root_->log_mutex_);
  root_->log_path_ = path;
}

void World::AppendLogLine(std::string_view line) const {
  const std::scoped_lock lock(root_->log_mutex_);
  WriteWithTimeout([path = root_->log_path_, text = std::format("{}\n", line)] {
    if (std::ifstream(path)) std::ofstream(path, std::ios::app) << text;
  });
}

void World::AbortJob(std::string_view message, int exit_code) const {
  if (root_ != this) root_->AbortJob(message, exit_code);
  std::fflush(nullptr);
  WriteWithTimeout([exit_code, text = std::string(message)] {
    LOG(ERROR) << "aborting the job with exit code " << exit_code << ": " << text;
  });
  if (size_ > 1 && !RunElection(*this)) std::this_thread::sleep_for(kTerminationTimeout);
  std::fputs(std::format("{}\n", message).c_str(), stderr);
  AppendLogLine(message);
  // mpirun kills the job when a rank exits with an error, and then prints one banner where
  // MPI_Abort prints two. But srun would leave the other ranks running, and a rank on another host
  // could see its socket close first and abort with a different exit code.
  const bool is_exit_sufficient =
      is_single_host() && !GetEnvironmentVariable("OMPI_COMM_WORLD_SIZE").empty();
  if (size_ > 1 && !is_exit_sufficient) MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

}  // namespace baton
