// Lets processes on any hosts divide the building of cache entries among themselves.
//
// A claim is a file ENTRY.claim that is created with O_EXCL, since file locks are unreliable on NFS
// and Lustre. Claims only avoid repeated work: two holders of one claim write the same entry.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>

#include "base/periodic_timer.h"

namespace baton {

// How long a process sleeps before it tries again to open or claim an entry.
inline constexpr std::chrono::milliseconds kClaimPollInterval{20};

class Claim {
 public:
  explicit Claim(const std::filesystem::path& entry_path);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { Release(); }

  // Returns false if a live process holds the claim. Takes it over from a dead process of this host
  // at once, and from any other process once its heartbeat has been absent for ten seconds. Returns
  // true if the claim cannot be written, so that the caller proceeds without one.
  bool TryAcquire();
  void Release();

 private:
  bool IsAbandoned();

  std::filesystem::path entry_path_;
  std::filesystem::path path_;
  std::optional<PeriodicTimer> heartbeat_;  // Set while this object holds the claim.
  // The holder's last heartbeat, and when this process first saw it. Hosts' clocks may differ.
  std::filesystem::file_time_type observed_heartbeat_ = std::filesystem::file_time_type::min();
  std::chrono::steady_clock::time_point observation_time_;
};

}  // namespace baton
