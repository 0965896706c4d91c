#include "trainer/eval/file_entries.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "data/babi/babilong_file.h"
#include "data/options.h"

namespace baton {

std::vector<std::string> DeriveSettingNames(const std::vector<std::string>& paths) {
  namespace fs = std::filesystem;
  fs::path common_directory = fs::absolute(paths.front()).lexically_normal().parent_path();
  const auto get_relative_path = [&](const fs::path& path) {
    return fs::absolute(path).lexically_normal().lexically_relative(common_directory);
  };
  for (const std::string& path : paths) {
    while (*get_relative_path(path).begin() == "..")
      common_directory = common_directory.parent_path();
  }
  const bool all_have_task = std::ranges::none_of(
      paths, [](const std::string& path) { return ParseFileName(path).task.empty(); });
  std::vector<std::string> settings;
  for (const bool has_directory : {false, true}) {
    std::set<std::vector<std::string>> identities;
    settings.clear();
    for (const std::string& path : paths) {
      const FileNameInfo name_info = ParseFileName(path);
      settings.push_back(has_directory
                             ? (get_relative_path(path).parent_path() / name_info.setting).string()
                             : name_info.setting);
      identities.insert({all_have_task ? name_info.task : "", name_info.length, settings.back()});
    }
    if (identities.size() == paths.size()) return settings;
  }
  std::ranges::transform(paths, settings.begin(), get_relative_path);
  return settings;
}

std::vector<ScoreEntry> MakeFileEntries(const std::string& path, const std::string& setting,
                                        std::vector<SampleResult> results) {
  std::map<int, ScoreEntry> by_task;
  for (SampleResult& result : results) {
    ScoreEntry& entry = by_task[result.task.empty() ? 0 : ParseTaskId(result.task)];
    entry.totals.Add(result);
    entry.results.push_back(std::move(result));
  }
  const std::string length = ParseFileName(path).length;
  std::vector<ScoreEntry> entries;
  for (auto& [task_id, task_entry] : by_task) {
    ScoreEntry entry = std::move(task_entry);
    entry.task = task_id > 0 ? GetTaskName(task_id) : "other";
    entry.length = length.empty() ? "?" : length;
    entry.setting = setting;
    entries.push_back(std::move(entry));
  }
  return entries;
}

}  // namespace baton
