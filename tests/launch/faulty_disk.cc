// A library for LD_PRELOAD that makes the disk fail: FAULTY_DISK="N COUNT ERRNO" gives that error
// to COUNT writes, syncs and renames of checkpoints, after the first N. With FAULTY_READS set,
// reads count too.
#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>

namespace {

bool ShouldInjectFault(const std::string& path) {
  static std::atomic<int64_t> call_count = 0;
  const char* setting = std::getenv("FAULTY_DISK");
  if (setting == nullptr || path.find(".h5") == std::string::npos) return false;
  int64_t skip_count = 0, count = 0;
  int error = 0;
  std::istringstream(setting) >> skip_count >> count >> error;
  const int64_t call = call_count++ - skip_count;
  if (call < 0 || call >= count) return false;
  errno = error;
  return true;
}

bool ShouldInjectFault(int descriptor) {
  if (descriptor < 0) return false;
  std::error_code ignored;
  return ShouldInjectFault(
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored));
}

template <typename Result, typename Target, typename... Arguments>
Result CallOrInjectFault(const char* name, Target target, Arguments... arguments) {
  if (ShouldInjectFault(target)) return -1;
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

extern "C" {

ssize_t pwrite(int file, const void* data, size_t bytes, off_t offset) {
  return CallOrInjectFault<ssize_t>("pwrite", file, file, data, bytes, offset);
}

ssize_t pwrite64(int file, const void* data, size_t bytes, off_t offset) {
  return pwrite(file, data, bytes, offset);
}

ssize_t sendfile(int to, int from, off_t* offset, size_t bytes) {
  return CallOrInjectFault<ssize_t>("sendfile", to, to, from, offset, bytes);
}

ssize_t pread(int file, void* data, size_t bytes, off_t offset) {
  return CallOrInjectFault<ssize_t>("pread", std::getenv("FAULTY_READS") != nullptr ? file : -1,
                                    file, data, bytes, offset);
}

ssize_t pread64(int file, void* data, size_t bytes, off_t offset) {
  return pread(file, data, bytes, offset);
}

int fsync(int file) { return CallOrInjectFault<int>("fsync", file, file); }

int rename(const char* from, const char* to) noexcept {
  return CallOrInjectFault<int>("rename", from, from, to);
}
}
