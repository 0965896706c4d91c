#include "trainer/eval/conditions.h"

#include <format>
#include <map>
#include <set>

#include "base/strings.h"

namespace baton {
namespace fs = std::filesystem;

std::string DescribeVariant(const TrainedModel& trained, const EvalRequest& request) {
  const DataOptions& data = trained.model_setup().config.data;
  const bool builds_samples = request.text_path.empty() && request.files.empty();
  const bool builds_stories = builds_samples && HasStoryTask(data.tasks);
  const bool inserts_facts = builds_samples && HasLongContextTask(data.tasks);
  std::map<std::string, std::string> settings;
  if (data.question_first && (inserts_facts || !request.files.empty()))
    settings["data.question_first"] = "true";
  if (inserts_facts && data.fact_range != FractionRange())
    settings["data.span"] =
        FormatValue(data.fact_range.begin) + "-" + FormatValue(data.fact_range.end);
  if (builds_stories && data.rename != RenameMode::kNone)
    settings["data.rename"] = GetEnumName(data.rename);
  for (const ConfigDifference& change : trained.changes()) {
    const bool affects_scores = change.key.starts_with("data.") ||
                                change.key.starts_with("model.") || change.key.starts_with("eval.");
    const bool is_unused = (change.key == "data.stories" && !builds_stories) ||
                           (change.key == "data.noise" && !(builds_samples && ReadsNoise(data)) &&
                            !(request.text_path.empty() && HasTask(data.tasks, "text")));
    if (affects_scores && !is_unused &&
        !std::set<std::string>{"data.tasks", "data.cache", "eval.batch"}.contains(change.key))
      settings[change.key] = change.after;
  }
  std::vector<std::string> conditions;
  if (request.held_out) conditions.emplace_back("held-out training data");
  if (request.blank_memory) conditions.emplace_back("blank memory");
  for (const auto& [key, value] : settings) conditions.push_back(std::format("{}={}", key, value));
  return JoinStrings(conditions, ", ");
}

std::string DescribeConditions(const TrainedModel& trained, const EvalRequest& request) {
  std::set<std::string> directories;
  for (const std::string& path : request.files) {
    const fs::path resolved = fs::is_other(path) ? fs::absolute(path) : fs::weakly_canonical(path);
    directories.insert(fs::is_directory(resolved) ? resolved : resolved.parent_path());
  }
  std::string variant = DescribeVariant(trained, request);
  if (directories.empty()) return variant;
  return std::format("files in {}{}{}", JoinStrings(directories, " and "),
                     variant.empty() ? "" : ", ", variant);
}

}  // namespace baton
