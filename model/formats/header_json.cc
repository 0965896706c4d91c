#include "model/formats/header_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "model/formats/tensor_view.h"

namespace baton {

nlohmann::json ParseHeaderJson(std::string_view text) {
  CheckJsonNestingDepth(text, "its JSON");
  nlohmann::json json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) throw UserError("its JSON is damaged");
  return json;
}

std::map<std::string, std::vector<std::string>> ReadWeightIndex(const std::filesystem::path& path) {
  const std::string text = ReadTextFile(path, kMaxHeaderBytes);
  try {
    nlohmann::json index = ParseHeaderJson(text);
    const nlohmann::json& weight_map = index["weight_map"];
    if (!weight_map.is_object() || weight_map.empty()) throw UserError("it has no weight_map");
    std::map<std::string, std::vector<std::string>> tensors_by_file;
    for (const auto& entry : weight_map.items()) {
      const std::string file = entry.value().is_string() ? entry.value().get<std::string>() : "";
      if (file.empty() || file.starts_with('.') || file.find('/') != std::string::npos) {
        throw UserError("the weight file of {} must be in the directory of the index", entry.key());
      }
      tensors_by_file[file].push_back(entry.key());
    }
    return tensors_by_file;
  } catch (const UserError& error) {
    throw UserError("cannot read {}: {}", path.string(), error.what());
  }
}

}  // namespace baton
