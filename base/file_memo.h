// Caches results that depend only on a file's content, so that a large file is read once.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace baton {

// Returns compute(), or the result that an earlier call with the same `kind` stored in
// `memo_directory`. An entry is valid while GetFileSignature() is unchanged. An unwritable
// directory only costs time.
std::string MemoizeByFile(const std::filesystem::path& path, std::string_view kind,
                          const std::filesystem::path& memo_directory,
                          const std::function<std::string()>& compute);

// Returns true if MemoizeByFile would store a result now. Creates `memo_directory`.
bool CanMemoize(const std::filesystem::path& path, const std::filesystem::path& memo_directory);

inline constexpr int64_t kLustreFileSystemType = 0x0BD00BD0;  // As statfs() reports it.

// Returns the inode, size, mtime and ctime in `status`; a copy cannot preserve the ctime. Returns
// "" for a file that changed in the last two seconds, or whose ctime is a whole second and equals
// its mtime, as in container images, which store no ctime. Lustre's is in whole seconds, but real.
std::string GetFileSignature(const struct stat& status, int64_t file_system_type);

// Returns the hexadecimal SHA-256 of the first `byte_count` bytes of `path`, or of the entire file
// if `byte_count` is negative. Calls `on_block`, which may throw, after each block.
std::string HashFile(const std::filesystem::path& path, int64_t byte_count = -1,
                     const std::function<void()>& on_block = {});

}  // namespace baton
