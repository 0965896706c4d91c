#include "trainer/report/stored_evaluations.h"

#include <algorithm>
#include <set>

#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

}  // namespace

const Json* FindEntry(const ScoreEntries& entries, const std::string& task,
                      const std::string& length) {
  const auto found = std::ranges::find_if(entries, [&](const Json& entry) {
    return entry.at("task") == task && entry.at("length") == length;
  });
  return found != entries.end() ? &*found : nullptr;
}

EntriesByConditions ReadEvaluations(const RunDirectory& run, const std::string& weights_digest) {
  EntriesByConditions evaluations;
  // (path, content), oldest first: by "finished_at", then by modification time. Files of Baton
  // 0.5.0 have no "finished_at", so they sort first.
  std::multimap<std::pair<double, std::filesystem::file_time_type>, std::pair<std::string, Json>>
      results;
  std::error_code ignored_error;
  for (const auto& directory_entry :
       std::filesystem::directory_iterator(run.eval_directory(), ignored_error)) {
    if (directory_entry.path().extension() != ".json") continue;
    try {
      Json stored = ReadJsonFile(directory_entry.path());
      const std::pair time(stored.value("finished_at", 0.0), directory_entry.last_write_time());
      if (const std::string digest = stored.at("weights");
          weights_digest.empty() || digest == weights_digest)
        results.emplace(time, std::pair(directory_entry.path().string(), std::move(stored)));
    } catch (const Json::exception& error) {
      Log("passing over {}: {}", directory_entry.path().string(), error.what());
    }
  }
  for (const auto& [time, result] : results) {
    const auto& [file, stored] = result;
    if (stored.at("weights") != results.rbegin()->second.second.at("weights")) continue;
    try {
      // The data digest covers all of these tasks, so two digests are comparable only if they
      // match.
      std::set<std::string> tasks;
      for (const Json& entry : stored.at("cells"))
        tasks.insert(entry.at("task").get<std::string>());
      for (Json entry : stored.at("cells")) {
        std::string conditions = stored.at("conditions");
        if (entry.contains("setting")) conditions += ", " + entry["setting"].get<std::string>();
        ScoreEntries& entries = evaluations[conditions];
        entry["data"] = stored.at("data");
        entry["tasks"] = tasks;
        const Json* existing = FindEntry(entries, entry.at("task"), entry.at("length"));
        if (existing == nullptr) {
          entries.push_back(entry);
        } else if (existing->at("samples") <= entry.at("samples") ||
                   (existing->at("tasks") == entry["tasks"] &&
                    existing->at("data") != entry["data"])) {
          entries[existing - entries.data()] = entry;
        }
      }
    } catch (const Json::exception& error) {
      Log("passing over {}: {}", file, error.what());
    }
  }
  return evaluations;
}

std::vector<Score> ListAllScores(const ScoreEntries& entries) {
  std::vector<Score> scores;
  for (const Json& entry : entries) scores.append_range(ListScores(entry));
  return scores;
}

}  // namespace baton
