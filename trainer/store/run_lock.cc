#include "trainer/store/run_lock.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <format>
#include <fstream>
#include <map>
#include <random>
#include <thread>
#include <utility>

#include "base/environment.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/strings.h"
#include "trainer/ui/log.h"
#include "trainer/ui/stopwatch.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLockFilePrefix = ".claim-";
constexpr std::chrono::seconds kHeartbeatPeriod(3);

// Time for a killed job's process to exit, and for one of two simultaneous jobs to win a retry.
constexpr double kGraceSeconds = 2;

std::string ReadFirstLine(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

// Returns the boot id, PID namespace and user id. Processes with equal values agree on PIDs and can
// see each other in /proc.
std::string GetPidNamespaceId() {
  std::error_code ignored;
  return std::format("{} {} {}", ReadFirstLine("/proc/sys/kernel/random/boot_id"),
                     fs::read_symlink("/proc/self/ns/pid", ignored).string(), getuid());
}

// Returns the start time of process `pid`, which distinguishes it from a later process with the
// same PID. Returns an empty string if it has exited.
std::string GetProcessStartTime(const std::string& pid) {
  const std::string line = ReadFirstLine("/proc/" + pid + "/stat");
  // After the command name in parentheses, fields[1] is the state and fields[20] the start time.
  const auto fields = SplitString(std::string_view(line).substr(line.rfind(')') + 1), ' ');
  return fields.size() > 20 && fields[1] != "Z" ? std::string(fields[20]) : "";
}

// Returns Unix seconds. Opening the file makes NFS revalidate its cached attributes.
std::optional<double> GetModificationTime(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  struct stat status{};
  fstat(descriptor, &status);
  close(descriptor);
  return status.st_mtim.tv_sec + 1e-9 * status.st_mtim.tv_nsec;
}

// A parsed lock file, which has one line for each of the first four members.
struct LockHolder {
  std::string description, pid_namespace, pid, start_time;
  fs::path lock_file;
  double heartbeat_time = 0;

  bool IsLocal() const { return !start_time.empty() && pid_namespace == GetPidNamespaceId(); }
  bool IsAlive(double now) const {
    return IsLocal() ? GetProcessStartTime(pid) == start_time
                     : now - heartbeat_time < kHeartbeatTimeoutSeconds;
  }
};

std::vector<LockHolder> ListLockHolders(const fs::path& directory) {
  std::vector<LockHolder> holders;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(directory, ignored)) {
    const std::string name = file.filename();
    if (!name.starts_with(kLockFilePrefix) || !IsRandomFileId(name.substr(kLockFilePrefix.size())))
      continue;
    LockHolder holder{.lock_file = file};
    std::ifstream lines(file);
    for (std::string* field :
         {&holder.description, &holder.pid_namespace, &holder.pid, &holder.start_time})
      std::getline(lines, *field);
    if (const std::optional<double> heartbeat_time = GetModificationTime(file)) {
      holder.heartbeat_time = *heartbeat_time;
      holders.push_back(holder);
    }
  }
  return holders;
}

std::string FormatLockFile() {
  const std::string pid = std::to_string(getpid());
  const std::string slurm_job_id = GetEnvironmentVariable("SLURM_JOB_ID");
  return std::format("process {} on {}{}\n{}\n{}\n{}\n", pid,
                     ReadFirstLine("/proc/sys/kernel/hostname"),
                     slurm_job_id.empty() ? "" : std::format(" (Slurm job {})", slurm_job_id),
                     GetPidNamespaceId(), pid, GetProcessStartTime(pid));
}

// Retries, because a job that releases its lock removes the empty directories that it created, and
// may do so between this job's creating them and writing its file.
void WriteLockFile(const fs::path& lock_file) {
  constexpr int kMaxAttempts = 100;
  for (int attempt = 1;; ++attempt) {
    try {
      CreateDirectories(lock_file.parent_path());
      return WriteFileAtomically(lock_file, FormatLockFile());
    } catch (const UserError&) {
      if (attempt == kMaxAttempts) throw;
    }
  }
}

}  // namespace

RunLock::RunLock(const fs::path& directory) : RunLock(directory, /*should_wait=*/true) {}

RunLock::RunLock(const fs::path& directory, bool should_wait)
    : directory_(directory),
      lock_file_(directory / std::format("{}{:08x}", kLockFilePrefix, std::random_device()())) {
  ThrowIfDanglingSymlink(directory);
  for (fs::path ancestor = fs::absolute(directory); !fs::exists(ancestor);
       ancestor = ancestor.parent_path())
    created_directories_.push_back(ancestor);
  try {
    Acquire(should_wait);
  } catch (...) {
    Release();
    throw;
  }
  heartbeat_.emplace(kHeartbeatPeriod,
                     [this] { utimensat(AT_FDCWD, lock_file_.c_str(), nullptr, 0); });
}

std::unique_ptr<RunLock> RunLock::TryAcquire(const fs::path& directory) try {
  return std::unique_ptr<RunLock>(new RunLock(directory, /*should_wait=*/false));
} catch (const DirectoryLockedError&) {
  return nullptr;
}

void RunLock::Acquire(bool should_wait) {
  const Stopwatch wait_time;
  std::map<fs::path, double> first_heartbeat_times;
  for (bool has_logged_wait = false;;) {
    WriteLockFile(lock_file_);
    const double now = GetModificationTime(lock_file_).value_or(0);
    std::optional<LockHolder> other_holder;
    for (const LockHolder& holder : ListLockHolders(directory_)) {
      if (holder.lock_file == lock_file_) continue;
      if (holder.IsAlive(now)) {
        other_holder = holder;
      } else {
        fs::remove(holder.lock_file);
      }
    }
    if (!other_holder) return;
    fs::remove(lock_file_);
    // A holder is certainly alive once its heartbeat time differs from the first one seen.
    const bool has_heartbeat =
        first_heartbeat_times.try_emplace(other_holder->lock_file, other_holder->heartbeat_time)
            .first->second != other_holder->heartbeat_time;
    const double timeout_seconds =
        kGraceSeconds + (other_holder->IsLocal() || has_heartbeat ? 0 : kHeartbeatTimeoutSeconds);
    if (!should_wait || wait_time.seconds() > timeout_seconds) {
      throw DirectoryLockedError("{} is in use by {}; end that job, or use another directory",
                                 directory_.string(), other_holder->description);
    }
    if (!other_holder->IsLocal() && !std::exchange(has_logged_wait, true)) {
      LogWarning("{} was claimed by {}; waiting up to {} s for its heartbeat", directory_.string(),
                 other_holder->description, FormatValue(kHeartbeatTimeoutSeconds));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50 + std::random_device()() % 200));
  }
}

void RunLock::Release() {
  std::error_code ignored;
  fs::remove(lock_file_, ignored);
  for (const fs::path& directory : created_directories_) rmdir(directory.c_str());
}

RunLock::~RunLock() {
  heartbeat_.reset();
  Release();
}

void RunLock::VerifyHeld() const {
  if (GetModificationTime(lock_file_) || errno != ENOENT) return;
  throw DirectoryLockedError(
      "{} is no longer this job's: it was removed, or another job took over the lock after a "
      "heartbeat timeout",
      directory_.string());
}

std::optional<std::string> FindLockHolder(const fs::path& directory) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  for (const LockHolder& holder : ListLockHolders(directory)) {
    if (holder.IsAlive(now.count())) return holder.description;
  }
  return std::nullopt;
}

}  // namespace baton
