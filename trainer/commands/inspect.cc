#include "trainer/commands/inspect.h"

#include <format>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/strings.h"
#include "trainer/config/describe.h"
#include "trainer/store/checkpoint_file.h"
#include "trainer/store/run_directory.h"
#include "trainer/ui/json_line.h"

namespace baton {
namespace {

int64_t CountStoredWeights(const Hdf5Reader& file) {
  int64_t count = 0;
  for (const auto& [name, type, shape, size_bytes] : file.ListDatasets()) {
    if (name.starts_with("model/"))
      count += std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }
  return count;
}

}  // namespace

std::string InspectCheckpoint(const std::filesystem::path& model_path, InspectFormat format) {
  using Json = nlohmann::ordered_json;
  const CheckpointFile checkpoint(FindCheckpoint(model_path));
  checkpoint.file().VerifyChecksums();
  const Config config = checkpoint.ReadConfig();
  if (format == InspectFormat::kConfig) return ToYaml(config);
  const Architecture backbone = checkpoint.ReadBackbone();
  const std::optional<TrainingProgress> progress = checkpoint.ReadProgress();

  const Hdf5Reader& backbone_file = checkpoint.GetBackboneFile();
  const bool is_split = checkpoint.format_version() == kSplitFormatVersion;
  const int64_t frozen_count = is_split ? CountStoredWeights(backbone_file) : 0;
  const int64_t parameter_count = CountStoredWeights(checkpoint.file()) + frozen_count;
  if (is_split) backbone_file.VerifyChecksums();

  Json datasets = Json::array();
  std::string listing;
  for (const auto& [name, type, shape, size_bytes] : checkpoint.file().ListDatasets()) {
    datasets.push_back({{"name", name}, {"type", type}, {"shape", shape}, {"bytes", size_bytes}});
    listing += std::format(
        "{}  {:>14}  {}\n", type,
        type == "text" ? std::format("{} bytes", size_bytes) : JoinStrings(shape, " x "), name);
  }
  if (format == InspectFormat::kJson) {
    return FormatJsonLine({{"file", checkpoint.path()},
                           {"format_version", checkpoint.format_version()},
                           {"bytes", checkpoint.file().size_bytes()},
                           {"backbone", backbone.family},
                           {"memory", config.model.memory.kind},
                           {"weights", parameter_count},
                           {"backbone_file", is_split ? Json(backbone_file.path()) : Json()},
                           {"progress", progress ? Json::parse(ToJson(*progress)) : Json()},
                           {"datasets", datasets}});
  }
  std::string text =
      std::format("{}: format {}, {:.1f} MB, every checksum holds\n", checkpoint.path(),
                  checkpoint.format_version(), checkpoint.file().size_bytes() / 1e6);
  text += std::format("{} of {} layers and width {} with {} memory, segments of {}, {} weights\n",
                      backbone.family, backbone.layer_count, backbone.hidden_size,
                      config.model.memory.kind, config.segment_length(), parameter_count);
  if (is_split) {
    text += std::format("{} frozen weights are in {}, {:.1f} MB\n", frozen_count,
                        backbone_file.path(), backbone_file.size_bytes() / 1e6);
  }
  if (progress) {
    text += std::format("step {}, in stage {} of {}, trained in {} on {}\n", progress->step,
                        progress->stage + 1, config.stage_count(),
                        GetEnumName(progress->resolved_config.precision),
                        progress->resolved_config.hardware);
    if (progress->ComputeValidationScore() > 0 || !progress->accuracy.empty())
      text += std::format("validation at step {}: {}\n", progress->validated_step,
                          FormatValidationMetrics(config, *progress));
  }
  return text + "\n" + listing;
}

}  // namespace baton
