// Mutual exclusion between jobs on a directory, without flock() or fcntl() locks, which fail on NFS
// and Lustre.
//
// A job writes its own lock file, .claim-ID, and then lists the others. So if two jobs start
// together, at least one sees the other, removes its own file and retries after a random delay. The
// holder updates its file's modification time as a heartbeat. A lock from this host is valid while
// its process is alive, and one from another host until its heartbeat times out. Ages use the file
// system's clock, so the hosts' clocks may differ.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/periodic_timer.h"

namespace baton {

inline constexpr double kHeartbeatTimeoutSeconds = 30;

// Another job holds the lock, or this job has lost it.
class DirectoryLockedError : public UserError {
  using UserError::UserError;
};

class RunLock {
 public:
  // Creates `directory` if necessary and locks it, or throws DirectoryLockedError. For a lock from
  // another host, waits about kHeartbeatTimeoutSeconds at most to see if its heartbeat continues.
  explicit RunLock(const std::filesystem::path& directory);
  // Like the constructor, but returns null immediately instead of waiting or throwing.
  static std::unique_ptr<RunLock> TryAcquire(const std::filesystem::path& directory);
  // Also removes the directories that the lock created, if they are empty.
  ~RunLock();

  // Throws DirectoryLockedError if the lock file was removed, as another job does after a heartbeat
  // timeout. Call it before writing to the directory.
  void VerifyHeld() const;

 private:
  RunLock(const std::filesystem::path& directory, bool should_wait);
  void Acquire(bool should_wait);
  void Release();

  std::filesystem::path directory_;
  std::filesystem::path lock_file_;
  std::vector<std::filesystem::path> created_directories_;  // Innermost first.
  std::optional<PeriodicTimer> heartbeat_;
};

// Describes the live job that has locked `directory`, like "process 42 on node7 (Slurm job 9)".
// Writes nothing, so heartbeat ages use this host's clock.
std::optional<std::string> FindLockHolder(const std::filesystem::path& directory);

}  // namespace baton
