#include "data/shards/claim.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <string>
#include <utility>

#include "base/paths.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

constexpr std::chrono::seconds kHeartbeatInterval{1};
constexpr std::chrono::seconds kHeartbeatTimeout{10};
// A heartbeat that is older by this host's clock needs no further observation.
constexpr std::chrono::minutes kMaxClockSkew{2};

// Identifies the set of processes whose ids this process can test: containers may share a hostname.
std::string GetProcessNamespace() {
  std::array<char, 256> hostname{};
  gethostname(hostname.data(), hostname.size() - 1);
  std::error_code ignored;
  return std::string(hostname.data()) + '/' +
         fs::read_symlink("/proc/self/ns/pid", ignored).string();
}

}  // namespace

Claim::Claim(const fs::path& entry_path)
    : entry_path_(entry_path), path_(entry_path.string() + ".claim") {}

void Claim::Release() {
  if (!heartbeat_) return;
  heartbeat_.reset();
  unlink(path_.c_str());
}

bool Claim::TryAcquire() {
  std::error_code ignored;
  fs::create_directories(path_.parent_path(), ignored);
  if (IsAbandoned()) {
    if (unlink(path_.c_str()) != 0 && errno != ENOENT) return true;
    RemoveStaleTemporaryFiles(entry_path_);
  }
  std::ofstream file(path_, std::ios::noreplace);
  if (!file) return errno != EEXIST;
  file << GetProcessNamespace() << ' ' << getpid() << '\n';
  heartbeat_.emplace(kHeartbeatInterval,
                     [this] { utimensat(AT_FDCWD, path_.c_str(), nullptr, 0); });
  return true;
}

bool Claim::IsAbandoned() {
  // Opening the file makes an NFS client refresh its attributes.
  std::ifstream file(path_);
  std::error_code error;
  const fs::file_time_type heartbeat = fs::last_write_time(path_, error);
  if (error) return false;
  std::string process_namespace;
  pid_t process_id = 0;
  if (file >> process_namespace >> process_id && process_namespace == GetProcessNamespace() &&
      kill(process_id, 0) != 0 && errno == ESRCH)
    return true;
  const auto now = std::chrono::steady_clock::now();
  if (std::exchange(observed_heartbeat_, heartbeat) != heartbeat) observation_time_ = now;
  return now - observation_time_ > kHeartbeatTimeout ||
         fs::file_time_type::clock::now() - heartbeat > kMaxClockSkew;
}

}  // namespace baton
