// Settings that come from environment variables.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace baton {

// Returns the variable's value, or an empty string if it is not set.
inline std::string GetEnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Returns $XDG_CACHE_HOME, or ~/.cache if that is not set.
inline std::filesystem::path GetUserCacheDirectory() {
  std::filesystem::path directory = GetEnvironmentVariable("XDG_CACHE_HOME");
  if (!directory.empty()) return directory;
  return std::filesystem::path(GetEnvironmentVariable("HOME")) / ".cache";
}

}  // namespace baton
