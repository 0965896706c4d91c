#include "base/paths.h"

#include <pwd.h>

#include <algorithm>
#include <format>

#include "base/environment.h"
#include "base/error.h"

namespace baton {
namespace fs = std::filesystem;

std::string ExpandHome(std::string_view path) {
  if (!path.starts_with('~')) return std::string(path);
  const size_t slash_offset = std::min(path.find('/'), path.size());
  std::string home;
  if (slash_offset == 1) {
    home = GetEnvironmentVariable("HOME");
  } else if (const passwd* user = getpwnam(std::string(path.substr(1, slash_offset - 1)).c_str())) {
    home = user->pw_dir;
  }
  return home.empty() ? std::string(path) : home.append(path.substr(slash_offset));
}

void ThrowIfDanglingSymlink(const fs::path& path) {
  std::error_code ignored;
  for (fs::path ancestor = path; ancestor.has_relative_path() && !fs::exists(ancestor, ignored);
       ancestor = ancestor.parent_path()) {
    if (!fs::is_symlink(ancestor, ignored)) continue;
    throw UserError("{} is a link to {}, which is missing; mount or create that target",
                    ancestor.string(), fs::read_symlink(ancestor).string());
  }
}

void CreateDirectories(const fs::path& directory) {
  ThrowIfDanglingSymlink(directory);
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw UserError("cannot create {}: {}", directory.string(), error.message());
}

fs::path RenameToBackup(const fs::path& file) {
  std::error_code error;
  for (int number = 1;; ++number) {
    const fs::path target = std::format("{}.old{}", file.string(), number);
    if (fs::exists(fs::symlink_status(target, error))) continue;
    fs::rename(file, target, error);
    return error ? fs::path() : target;
  }
}

bool IsRandomFileId(std::string_view text) {
  return text.size() == 8 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void RemoveStaleTemporaryFiles(const fs::path& path) {
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(fs::absolute(path).parent_path(), ignored)) {
    if (file.extension() != ".tmp" || file.stem().stem() != path.filename()) continue;
    const std::string id_extension = file.stem().extension();  // With its leading dot.
    if (!id_extension.empty() && IsRandomFileId(id_extension.substr(1))) fs::remove(file, ignored);
  }
}

}  // namespace baton
