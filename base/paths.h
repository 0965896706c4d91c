// Operations on user-supplied paths, and on the directories and temporary files under them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace baton {

// Expands a leading "~" or "~user" as a shell does. Returns other text unchanged.
std::string ExpandHome(std::string_view path);

// Throws a UserError if `path` or one of its ancestors is a symbolic link to a missing target.
void ThrowIfDanglingSymlink(const std::filesystem::path& path);

// Creates `directory` and its ancestors, or throws a UserError that names the cause.
void CreateDirectories(const std::filesystem::path& directory);

// Renames `file` to the first of FILE.old1, FILE.old2, ... that does not exist, and returns that
// path. Returns an empty path if it cannot be renamed.
std::filesystem::path RenameToBackup(const std::filesystem::path& file);

// Returns true if `text` is exactly eight lower-case hexadecimal digits, like the random part of
// the name of a temporary file or a lock file.
bool IsRandomFileId(std::string_view text);

// Removes the temporary files of AtomicFile(`path`) that killed processes have left.
void RemoveStaleTemporaryFiles(const std::filesystem::path& path);

}  // namespace baton
