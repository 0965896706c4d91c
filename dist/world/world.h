// The ranks of a job: their numbering, small collectives on host data, and error handling across
// ranks. Tensors are moved by a Transport instead.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dist/comm/communicator.h"

namespace baton {

enum ExitCode {
  kSuccess = 0,
  kInternalError = 1,
  kUsageError = 2,
  kInterrupted = 75,  // Stopped on request, and can be resumed. This is sysexits.h's EX_TEMPFAIL.
  kRankLost = 76,     // A rank died, hung or became unreachable.
};

class Watchdog;

// A process group. Construct the job's World once, in main(), outside the try block whose handler
// calls AbortJob(). Under mpirun or srun it initializes and finalizes MPI; without a launcher it
// has one rank and makes no MPI calls. Only the constructing thread may call collectives, and all
// ranks must call them in the same order.
class World {
 public:
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // The same among the job's ranks on this host.
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }
  const std::string& hostname() const { return hostname_; }
  // The number of compute threads that this rank should use: OMP_NUM_THREADS, or else its share of
  // the CPUs in its affinity mask. With one or two ranks, mpirun binds each to a single core.
  int thread_count() const { return thread_count_; }

  // True if all ranks of the job run on this host.
  bool is_single_host() const { return root_->local_size_ == root_->size_; }
  const Communicator& communicator() const { return communicator_; }
  RankActivity& activity() const { return *communicator_.activity; }

  void Barrier() const;
  // Returns rank 0's `text` on all ranks.
  std::string Broadcast(std::string text) const;
  // Returns every rank's `text`, in rank order.
  std::vector<std::string> AllGather(std::string_view text) const;
  // Returns the element-wise sum over all ranks, bitwise identical across ranks and runs.
  std::vector<double> AllReduceSum(std::vector<double> values) const;
  // Returns true on all ranks if `local_value` is true on at least one.
  bool AllReduceAny(bool local_value) const {
    return AllReduceSum({local_value ? 1.0 : 0.0}).front() > 0;
  }

  // Runs `phase`, which must call no collectives and may throw StopRequestedError. Then throws that
  // on all ranks if any rank has a stop request.
  void RunInterruptible(const std::function<void()>& phase) const;

  // Splits the ranks into groups of `group_size` consecutive ranks, and returns this rank's group.
  // `group_size` must divide size(). The group's local_rank(), local_size(), activity() and
  // AbortJob() still refer to the whole job.
  std::unique_ptr<World> SplitIntoGroups(int group_size) const;

  // Runs `work` on all ranks as one attempt, and returns nullopt if it succeeds. If it throws on
  // any rank, it is cancelled on the others, and all ranks return the message of the lowest rank
  // whose error is not a consequence of another's. The World that `work` receives is valid only
  // during the call.
  std::optional<std::string> RunWithErrorPropagation(const std::function<void(const World&)>& work);

  // Sets the file, normally a run's train.log, that AppendLogLine() and AbortJob() append to.
  void SetLogFile(const std::string& path) const;
  // Appends `line` and a newline to that file if it exists. Waits for two seconds at most.
  void AppendLogLine(std::string_view line) const;

  // Terminates all ranks of the job with `exit_code`, whatever they are doing. Any number of ranks
  // may call it at any time. Each writes `message` to its rank log, and exactly one writes it, with
  // a newline, to standard error and the log file. Flushes C streams but runs no destructors.
  [[noreturn]] void AbortJob(std::string_view message, int exit_code) const;

 private:
  World(const World& parent, Communicator communicator, int rank, int size);
  // Returns the affinity masks of this host's ranks.
  std::vector<std::string> InitializeMpi(int launched_rank_count, const std::string& affinity_mask);
  void BroadcastBytes(void* data, size_t size_bytes) const;

  const World* root_ = this;  // The World of the whole job.
  Communicator communicator_;
  mutable std::mutex log_mutex_;
  mutable std::string log_path_;
  int attempt_count_ = 0;
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  int local_size_ = 1;
  int thread_count_ = 1;
  std::string hostname_;
  std::unique_ptr<Watchdog> watchdog_;  // Null except in the root.
};

// Returns the MPI library's name and version.
std::string GetMpiVersion();

}  // namespace baton
