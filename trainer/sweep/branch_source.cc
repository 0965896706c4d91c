#include "trainer/sweep/branch_source.h"

#include <algorithm>
#include <format>
#include <random>

#include "base/digest.h"
#include "base/paths.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/resume.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/results.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSourceDirectoryName = "source";
// Beside the copy, so that a resumed sweep need not read the weights.
constexpr const char* kSourceDigestName = "digest";

std::string HashStoredWeights(const CheckpointFile& checkpoint) {
  Digest digest;
  digest.Update(checkpoint.backbone_digest());
  std::vector<Hdf5DatasetInfo> datasets = checkpoint.file().ListDatasets();
  std::ranges::sort(datasets, {}, &Hdf5DatasetInfo::name);
  for (const Hdf5DatasetInfo& dataset : datasets) {
    const std::string name = dataset.name.substr(dataset.name.starts_with('/') ? 1 : 0);
    if (!name.starts_with("model/")) continue;
    const std::vector<int64_t> shape(dataset.shape.begin(), dataset.shape.end());
    std::string bytes(dataset.size_bytes, '\0');
    checkpoint.file().ReadArray(name, shape, bytes.data(), dataset.GetFloatType());
    digest.Update(std::format("\n{} {} {}\n", name, shape, dataset.type)).Update(bytes);
  }
  return digest.FinalizeHex();
}

// Hashes the weights unless `weights_digest` is given.
BranchSource ReadBranchSource(const fs::path& path, const std::string& weights_digest = "") {
  const CheckpointFile checkpoint(path);
  return {path, weights_digest.empty() ? HashStoredWeights(checkpoint) : weights_digest,
          checkpoint.ReadConfig(), checkpoint.ReadProgress()};
}

void WriteSourceCopy(const fs::path& requested_path, const RunDirectory& copy) {
  CreateDirectories(copy.root());
  const fs::path checkpoint_path = FindCheckpoint(requested_path);
  CopyAtomically(checkpoint_path, copy.best_path());
  if (const CheckpointFile original(checkpoint_path); !original.backbone_digest().empty())
    LinkOrCopyAtomically(original.GetBackboneFile().path(), copy.backbone_path());
  // Everything else is read from the copy, since a running job may have replaced the original.
  const BranchSource source = ReadBranchSource(copy.best_path());
  copy.RecordBranchSource(requested_path.lexically_normal());
  WriteFileAtomically(copy.root() / kSourceDigestName, source.weights_digest);
}

// Returns true if a branch with `requested` certainly gets other tuning weights than `stored`, so
// that it starts at step 0. It omits the targets, since different lists can select the same layers:
// a trial that continues must never share stages with one that starts anew.
bool ReplacesTuningWeights(const TuningOptions& stored, const TuningOptions& requested) {
  return requested.kind != stored.kind ||
         (stored.kind != TuningKind::kFull && requested.rank != stored.rank) ||
         (stored.kind == TuningKind::kLora && requested.alpha != stored.alpha);
}

}  // namespace

bool BranchSource::IsContinuedBy(const Config& trial_config) const {
  return progress && !starts_own_curriculum &&
         !ReplacesTuningWeights(config.model.tuning, trial_config.model.tuning) &&
         ShouldContinueCurriculum(config, trial_config, *progress);
}

std::optional<BranchSource> FindBranchSource(const BranchRequest& request,
                                             const fs::path& sweep_directory) {
  std::optional<SweepManifest> manifest;
  if (!sweep_directory.empty() && IsSweepDirectory(sweep_directory))
    manifest = ReadSweepManifest(sweep_directory);
  const bool has_started_from_source = manifest && !manifest->source_digest.empty();
  if (request.path.empty() && !has_started_from_source) return std::nullopt;
  const std::string name = sweep_directory.string();
  if (manifest && !has_started_from_source)
    throw UserError("the sweep in {} started without --from; drop it, or give another --out", name);
  if (manifest && !request.path.empty() &&
      request.starts_own_curriculum != manifest->starts_own_curriculum) {
    throw UserError("the sweep in {} started {} --weights-only; do the same, or give another --out",
                    name, manifest->starts_own_curriculum ? "with" : "without");
  }

  const RunDirectory copy(sweep_directory / kSourceDirectoryName);
  const fs::path digest_path = copy.root() / kSourceDigestName;
  const bool is_pinned = !sweep_directory.empty() && fs::exists(digest_path);
  if (request.path.empty() && !is_pinned) {
    throw UserError("the trials of {} start from {}, which is gone; name the original with --from",
                    name, copy.root().string());
  }
  BranchSource source = is_pinned
                            ? ReadBranchSource(copy.best_path(), ReadTextFile(digest_path, 1 << 10))
                            : ReadBranchSource(FindCheckpoint(request.path));
  source.starts_own_curriculum =
      manifest ? manifest->starts_own_curriculum : request.starts_own_curriculum;
  if (is_pinned && !request.path.empty() && !copy.IsBranchOf(request.path) &&
      ReadBranchSource(FindCheckpoint(request.path)).weights_digest != source.weights_digest) {
    throw UserError(
        "the trials of {} start from other weights than those of {}; {}give another --out", name,
        request.path.string(), manifest ? "drop --from to resume them, or " : "");
  }
  if (manifest && manifest->source_digest != source.weights_digest) {
    throw UserError(
        "the trials of {} started from other weights than those of {}; give another --out", name,
        source.checkpoint_path.string());
  }
  return source;
}

void PinBranchSource(const fs::path& requested_path, const fs::path& sweep_directory) {
  const fs::path directory = sweep_directory / kSourceDirectoryName;
  const auto is_pinned = [&] { return fs::exists(directory / kSourceDigestName); };
  if (is_pinned()) return;
  const std::string staging_prefix = std::format(".{}.tmp.", kSourceDirectoryName);
  const RunDirectory staging(sweep_directory /
                             std::format("{}{}", staging_prefix, std::random_device()()));
  std::error_code error;
  try {
    WriteSourceCopy(requested_path, staging);
    fs::rename(staging.root(), directory, error);
    if (error) throw UserError("cannot create {}: {}", directory.string(), error.message());
  } catch (const std::exception&) {
    fs::remove_all(staging.root(), error);
    if (!is_pinned()) throw;  // Otherwise another job was faster.
  }
  // Those of jobs that were killed while copying, or that were slower.
  for (const fs::path& path : fs::directory_iterator(sweep_directory)) {
    if (path.filename().string().starts_with(staging_prefix)) fs::remove_all(path, error);
  }
}

}  // namespace baton
