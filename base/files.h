// File input with user-facing errors, atomic file output, and environment variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace baton {

// Opens a file in binary mode, or throws a UserError that names it and the cause.
std::ifstream OpenFile(const std::filesystem::path& path);

// Returns the content of a text file without its UTF-8 byte order mark. Throws a UserError if the
// file is unreadable, larger than `max_bytes`, or in a known binary format.
std::string ReadTextFile(const std::filesystem::path& path, int64_t max_bytes);

// Throws a UserError if `path` exists or leads through a dangling symbolic link.
void ThrowIfExists(const std::filesystem::path& path);

// Calls fsync() on a file or directory, and throws a UserError if that fails.
void SyncToDisk(const std::filesystem::path& path);

// A file that appears at `path` only once it is complete and on disk. Write to temporary_path(),
// close it, then call Commit(). Without a commit, the destructor removes the temporary file.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // PATH.ID.tmp, where ID satisfies IsRandomFileId().
  const std::filesystem::path& temporary_path() const { return temporary_path_; }
  // Syncs the temporary file, renames it to `path` and syncs the directory.
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path temporary_path_;
};

// Creates or replaces `path` through an AtomicFile.
void WriteFileAtomically(const std::filesystem::path& path, std::string_view content);

}  // namespace baton
