#include "trainer/store/run_directory.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <format>
#include <functional>
#include <regex>
#include <tuple>

#include "base/paths.h"
#include "base/strings.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/ui/log.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Lists the files whose names match the regular expression `pattern`, in descending order of the
// number that its first group captures.
std::vector<NumberedFile> ListMatchingFiles(const fs::path& directory, const char* pattern) {
  std::vector<NumberedFile> files;
  if (!fs::is_directory(directory)) return files;
  const std::regex name_regex(pattern);
  for (const fs::path& path : fs::directory_iterator(directory)) {
    const std::string name = path.filename();
    std::smatch match;
    if (!std::regex_match(name, match, name_regex)) continue;
    files.emplace_back(match.size() > 1 ? std::stoll(match[1]) : 0, path);
  }
  std::ranges::sort(files, std::greater(),
                    [](const NumberedFile& file) { return std::tie(file.number, file.path); });
  return files;
}

// Runs `read`. If it throws DamagedFileError, appends the message to `damage_report` and returns
// false.
bool TryRead(const std::function<void()>& read, std::string& damage_report) {
  try {
    read();
    return true;
  } catch (const DamagedFileError& error) {
    damage_report += std::format("\n  {}", error.what());
    return false;
  }
}

// Canonicalizes a --from path. RUN and RUN/best.h5 name the same source.
fs::path ResolveSource(const fs::path& source) {
  const fs::path path = fs::weakly_canonical(fs::absolute(source));
  const fs::path trimmed = path.has_filename() ? path : path.parent_path();
  return trimmed.filename() == "best.h5" ? trimmed.parent_path() : trimmed;
}

// Makes `destination` a hard link to `source` atomically. Returns false if that is not supported.
bool TryLinkAtomically(const fs::path& source, const fs::path& destination) {
  AtomicFile link(destination);
  std::error_code error;
  fs::create_hard_link(fs::canonical(source), link.temporary_path(), error);
  if (!error) link.Commit();
  return !error;
}

}  // namespace

bool IsCheckpointValid(const fs::path& path, std::string& damage_report) {
  return TryRead([&] { Hdf5Reader(path).VerifyChecksums(); }, damage_report);
}

fs::path RunDirectory::backbone_path() const { return root_ / kBackboneFileName; }

fs::path RunDirectory::GetStepPath(int64_t step) const {
  return checkpoint_directory() / std::format("step-{}.h5", step);
}

fs::path RunDirectory::GetStagePath(int64_t stage_number) const {
  return checkpoint_directory() / std::format("stage-{}.h5", stage_number);
}

fs::path RunDirectory::GetBoundaryPath(StageBoundary boundary, int64_t stage_number) const {
  return boundary == StageBoundary::kEnd
             ? GetStagePath(stage_number)
             : boundary_directory() / std::format("promotion-{}.h5", stage_number);
}

fs::path RunDirectory::GetBoundaryBestPath(StageBoundary boundary, int64_t stage_number) const {
  return boundary_directory() /
         ("best-at-" + GetBoundaryPath(boundary, stage_number).filename().string());
}

std::vector<NumberedFile> RunDirectory::ListBoundaryFiles() const {
  std::vector<NumberedFile> files = ListMatchingFiles(boundary_directory(), R"(.*\.h5)");
  std::string damage_report;
  for (NumberedFile& file : files)
    TryRead([&] { file.number = Hdf5Reader(file.path).ReadAttribute("step"); }, damage_report);
  return files;
}

std::vector<NumberedFile> RunDirectory::ListStepFiles() const {
  return ListMatchingFiles(checkpoint_directory(), R"(step-(\d{1,18})\.h5)");
}

std::vector<NumberedFile> RunDirectory::ListCheckpoints(std::string& damage_report) const {
  std::vector<NumberedFile> candidates = ListStepFiles();
  auto copies = ListMatchingFiles(checkpoint_directory(), R"(stage-(\d{1,18})\.h5)");
  if ((fs::is_directory(checkpoint_directory()) || fs::exists(checkpoint_marker_path())) &&
      fs::exists(best_path()))
    copies.emplace_back(0, best_path());
  for (const auto& copy : copies) {
    const fs::path& path = copy.path;
    TryRead([&] { candidates.emplace_back(Hdf5Reader(path).ReadAttribute("step"), path); },
            damage_report);
  }
  std::ranges::stable_sort(candidates, std::greater(), &NumberedFile::number);
  return candidates;
}

std::optional<fs::path> RunDirectory::FindNewestValidCheckpoint() const {
  ThrowIfDanglingSymlink(checkpoint_directory());
  std::string damage_report;
  for (const auto& [step, path] : ListCheckpoints(damage_report)) {
    if (!IsCheckpointValid(path, damage_report)) continue;
    if (!damage_report.empty()) LogWarning("passing over:{}", damage_report);
    return path;
  }
  if (!damage_report.empty())
    throw UserError("{} holds a run, but no valid checkpoint:{}", root_.string(), damage_report);
  if (!fs::exists(checkpoint_marker_path())) return std::nullopt;
  throw UserError(
      "{} holds a run whose checkpoints are gone; restore one, or use another directory",
      root_.string());
}

bool RunDirectory::RepairBestCheckpoint(int64_t step) const {
  std::string damage_report;
  auto copies = ListCheckpoints(damage_report);
  std::erase_if(copies, [&](const auto& copy) { return copy.number != step; });
  std::ranges::stable_partition(copies, [&](const auto& copy) { return copy.path == best_path(); });
  for (const auto& copy : copies) {
    if (!IsCheckpointValid(copy.path, damage_report)) continue;
    if (copy.path == best_path()) return true;
    CopyAtomically(copy.path, best_path());
    LogWarning("restored {} from {}", best_path().string(), copy.path.string());
    return true;
  }
  return false;
}

bool RunDirectory::HasStarted() const {
  return fs::exists(checkpoint_marker_path()) ||
         !ListMatchingFiles(checkpoint_directory(), R"(.*\.h5(?:\.damaged)?)").empty();
}

bool RunDirectory::TryHardLinkBackboneFile(const RunDirectory& other) const {
  if (!fs::exists(backbone_path()) || !fs::exists(other.backbone_path())) return false;
  if (fs::equivalent(backbone_path(), other.backbone_path())) return true;
  const std::string digest = Hdf5Reader(backbone_path()).ReadText(kBackboneDigestName);
  return FindBackboneFileError(other.backbone_path(), digest, /*verifies_checksums=*/true)
             .empty() &&
         TryLinkAtomically(other.backbone_path(), backbone_path());
}

bool RunDirectory::IsBranchOf(const fs::path& source) const {
  if (!IsBranch()) return false;
  // .from has two lines: the path as typed, which survives moving the project, and its canonical
  // form.
  const std::string lines = ReadTextFile(root_ / ".from", 1 << 16);
  return std::ranges::any_of(SplitString(lines, '\n'), [&](std::string_view line) {
    return !line.empty() && ResolveSource(line) == ResolveSource(source);
  });
}

void RunDirectory::PrepareNewRun(const std::string& source) const {
  if (fs::exists(root_ / "sweep.json"))
    throw UserError("{} holds a sweep; give the run a directory of its own", root_.string());
  const auto has_content = [](const fs::path& file) {
    return fs::exists(file) && !fs::is_empty(file);
  };
  std::string first_line;
  std::getline(std::ifstream(config_path()), first_line);
  for (const fs::path& file : {config_path(), metrics_path(), backbone_path(), best_path()}) {
    if (!has_content(file) || (first_line.starts_with(kConfigHeading) && file != best_path()))
      continue;
    throw UserError("{} holds no run to resume, and a new one would overwrite {}", root_.string(),
                    file.string());
  }
  // Keep the metrics of a run that was killed before its first checkpoint.
  if (has_content(metrics_path())) RenameToBackupOrThrow(metrics_path());
  PrepareResume(0);
  if (!source.empty() || IsBranch()) RecordBranchSource(source);
}

void RunDirectory::RecordBranchSource(const std::string& source) const {
  WriteFileAtomically(root_ / ".from",
                      source.empty() ? "" : source + "\n" + ResolveSource(source).string());
}

void RunDirectory::PrepareResume(int64_t step) const {
  CreateDirectories(checkpoint_directory());
  for (const fs::path& file : {backbone_path(), best_path(), config_path(), metrics_path()})
    RemoveStaleTemporaryFiles(file);
  // AtomicFile's temporary files are named NAME.ID.tmp.
  for (const auto& file :
       ListMatchingFiles(checkpoint_directory(), R"((?:step|stage)-\d+\.h5\.[^.]+\.tmp)")) {
    if (IsRandomFileId(file.path.stem().extension().string().substr(1))) fs::remove(file.path);
  }
  for (const auto& [checkpoint_step, path] : ListStepFiles()) {
    if (checkpoint_step > step) fs::rename(path, path.string() + ".damaged");
  }
  for (const auto& [boundary_step, path] : ListBoundaryFiles()) {
    if (boundary_step > step) fs::remove(path);
  }
}

void RunDirectory::PruneCheckpoints(int64_t keep_count, int64_t best_step) const {
  if (!fs::exists(checkpoint_marker_path())) std::ofstream{checkpoint_marker_path()};
  const auto files = ListStepFiles();
  for (int64_t i = keep_count; i < std::ssize(files); ++i) {
    if (files[i].number != best_step) fs::remove(files[i].path);
  }
}

fs::path FindCheckpoint(const fs::path& model_path) {
  ThrowIfDanglingSymlink(model_path);
  if (!fs::is_directory(model_path)) return model_path;
  const RunDirectory run_directory(model_path);
  if (fs::exists(run_directory.best_path())) return run_directory.best_path();
  if (const std::optional<fs::path> newest = run_directory.FindNewestValidCheckpoint())
    return *newest;
  throw UserError("{} holds no checkpoint; `baton import` converts an export or an adapter",
                  model_path.string());
}

fs::path RenameToBackupOrThrow(const fs::path& file) {
  fs::path backup_path = RenameToBackup(file);
  // The failed rename(2) is the last system call of RenameToBackup().
  if (const int error_number = errno; backup_path.empty())
    throw UserError("cannot rename {}: {}", file.string(), std::strerror(error_number));
  return backup_path;
}

void CopyAtomically(const fs::path& source, const fs::path& destination) {
  AtomicFile copy(destination);
  std::error_code error;
  if (!fs::copy_file(source, copy.temporary_path(), error))
    throw UserError("cannot write {}: {}", destination.string(), error.message());
  copy.Commit();
}

void LinkOrCopyAtomically(const fs::path& source, const fs::path& destination) {
  if (fs::exists(destination) && fs::equivalent(source, destination)) return;
  if (!TryLinkAtomically(source, destination)) CopyAtomically(source, destination);
}

}  // namespace baton
