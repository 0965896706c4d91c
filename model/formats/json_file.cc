#include "model/formats/json_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/json/nesting_depth.h"
#include "base/json/parse.h"

namespace baton {
namespace fs = std::filesystem;

void VisitJsonFile(const fs::path& path, int64_t max_bytes, const JsonVisitor& visitor) {
  const std::string text = ReadTextFile(path, max_bytes);
  CheckJsonNestingDepth(text, path.string());
  try {
    auto root = ParseSaturatedJson<nlohmann::json>(text);
    if (!root.is_object()) throw UserError("expected a JSON object, not {}", root.type_name());
    visitor(root);
  } catch (const nlohmann::json::exception& error) {
    throw UserError("{}: {}", path.string(), error.what());
  } catch (const UserError& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
}

bool VisitOptionalJsonFile(const fs::path& path, int64_t max_bytes, const JsonVisitor& visitor) {
  std::error_code ignored_error;
  if (!fs::exists(fs::symlink_status(path, ignored_error))) return false;
  VisitJsonFile(path, max_bytes, visitor);
  return true;
}

}  // namespace baton
