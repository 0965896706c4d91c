#include "model/io/settings_file.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "model/formats/json_file.h"

namespace baton {

void WriteSettingsFile(ExportedModel model, const std::string& base_digest,
                       const std::filesystem::path& directory) {
  // With this class, config.json has the whole architecture.
  model.transformers_class = TransformersClass::kNone;
  WriteExportedTextFiles(model, directory);
  VisitJsonFile(directory / "config.json", kMaxConfigBytes, [&](nlohmann::json& config) {
    config.erase("transformers_weights");
    if (!base_digest.empty()) config["base_digest"] = base_digest;
    WriteFileAtomically(directory / kSettingsFileName, config.dump(2) + "\n");
  });
  std::filesystem::remove(directory / "config.json");
}

std::string ReadBaseDigest(const std::filesystem::path& directory) {
  std::string digest;
  VisitJsonFile(directory / kSettingsFileName, kMaxConfigBytes,
                [&](const nlohmann::json& config) { config.at("base_digest").get_to(digest); });
  return digest;
}

}  // namespace baton
