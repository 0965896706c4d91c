#include "trainer/store/backbone_file.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <format>

#include "base/paths.h"
#include "trainer/store/run_directory.h"
#include "trainer/ui/log.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Returns contiguous `values` in the first of bf16, fp16, fp32 and fp64 that holds them exactly.
at::Tensor ConvertToSmallestExactType(at::Tensor values) {
  constexpr int64_t kChunkElements = 1 << 20;
  values = values.contiguous();
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf, at::kFloat}) {
    if (type == values.scalar_type()) break;
    const auto is_exact = [&](const at::Tensor& chunk) {
      return chunk.to(type).to(chunk.scalar_type()).equal(chunk);
    };
    if (std::ranges::all_of(values.view(-1).split(kChunkElements), is_exact))
      return values.to(type);
  }
  return values;
}

// Writes everything to `file` without committing it, and returns the digest.
std::string WriteContent(Hdf5Writer& file, const ModelSpec& spec, const WeightSource& source,
                         RankActivity& activity) {
  Digest digest;
  file.WriteAttribute("format_version", kSplitFormatVersion);
  for (const WeightSpec& weight : ListWeightSpecs(spec)) {
    if (!weight.is_frozen) continue;
    activity.RecordProgressAndCheckStop();
    const at::Tensor values = ConvertToSmallestExactType(source(weight));
    WriteTensor(file, "model/" + weight.name, values);
    const bool is_bf16 = values.scalar_type() == at::kBFloat16;
    digest.Update(std::format("\n{} {} {}{}\n", weight.name, weight.shape, is_bf16 ? "bf" : "fp",
                              8 * values.element_size()));
    digest.Update({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
  std::string hex_digest = digest.FinalizeHex();
  file.WriteText(kBackboneDigestName, hex_digest);
  return hex_digest;
}

void CommitWithBackup(Hdf5Writer& file, const fs::path& path, const std::string& digest) {
  if (fs::exists(path) && !FindBackboneFileError(path, digest).empty()) {
    const fs::path backup_path = RenameToBackupOrThrow(path);
    LogWarning("renamed the existing {} to {}", path.string(), backup_path.string());
  }
  file.Commit();
}

}  // namespace

std::string WriteBackboneFile(const fs::path& path, const ModelSpec& spec,
                              const WeightSource& source, RankActivity& activity) {
  Hdf5Writer file(path);
  std::string digest = WriteContent(file, spec, source, activity);
  CommitWithBackup(file, path, digest);
  return digest;
}

void RepairBackboneFile(const fs::path& path, const CheckpointFile& checkpoint,
                        RankActivity& activity) {
  const std::string& digest = checkpoint.backbone_digest();
  if (digest.empty()) return;
  const std::string file_error = FindBackboneFileError(path, digest, /*verifies_checksums=*/true);
  if (file_error.empty()) return;
  const Config config = checkpoint.ReadConfig();
  const ModelSpec spec{checkpoint.ReadBackbone(), config.model.memory, config.segment_length(),
                       config.model.tuning};
  try {
    if (config.model.pretrained.empty()) throw UserError("the backbone was trained from scratch");
    RemoveStaleTemporaryFiles(path);
    Hdf5Writer file(path);
    const std::string pretrained_digest =
        WriteContent(file, spec, OpenInitialWeights(config, spec, &activity), activity);
    if (pretrained_digest != digest) {
      throw UserError(
          "its weights have changed since the run started, or the run branched from trained ones: "
          "their digest is {}, and the checkpoint's is {}",
          pretrained_digest, digest);
    }
    CommitWithBackup(file, path, digest);
  } catch (const UserError& error) {
    throw UserError(
        "{} needs its run's frozen backbone, but {}\nIt can't be restored from model.pretrained = "
        "{}: {}\nEvery checkpoint is kept. Restore either, and the same command resumes.",
        checkpoint.path(), file_error, config.model.pretrained, error.what());
  }
  LogWarning("{}; restored it from {}", file_error, config.model.pretrained);
}

}  // namespace baton
