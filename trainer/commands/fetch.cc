#include "trainer/commands/fetch.h"

#include <fnmatch.h>

#include <algorithm>
#include <format>

#include "base/strings.h"
#include "data/babi/babilong_file.h"
#include "data/length.h"
#include "data/mix.h"
#include "model/hub/hub.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {

std::filesystem::path FetchFromHub(const FetchRequest& request) {
  constexpr int64_t kAnyLength = -1;
  constexpr std::string_view kDatasetPrefix = "datasets/";
  const std::map<std::string, std::string> aliases = {
      {"babilong", "RMT-team/babilong"},
      {"babilong-1k", "RMT-team/babilong-1k-samples"},
      {"pg19", "emozilla/pg19"}};
  const auto alias = aliases.find(ToLower(request.name));
  const bool has_filter =
      !request.tasks.empty() || !request.lengths.empty() || !request.patterns.empty();
  ProgressBar bar;
  const auto report_progress = [&](std::string_view file, int64_t done_bytes, int64_t total_bytes) {
    bar.Show(file, 1.0 * done_bytes / total_bytes,
             std::format("{:.0f} of {:.0f} MB", done_bytes / 1e6, total_bytes / 1e6));
  };
  if (alias == aliases.end() && !request.name.starts_with(kDatasetPrefix)) {
    if (has_filter)
      throw UserError(
          "{} is a model name, so --tasks, --lengths and --files do not apply; name a data set as "
          "datasets/OWNER/NAME",
          request.name);
    return FetchModel(request.name, report_progress);
  }
  if (alias != aliases.end() && alias->first.starts_with("babilong") && !has_filter) {
    throw UserError(
        "BABILong is tens of gigabytes; choose with --tasks and --lengths, or take all with "
        "--files '*'");
  }

  const TaskMix tasks = request.tasks.empty() ? TaskMix() : ParseTasks(request.tasks);
  const std::vector<int64_t> lengths =
      request.lengths.empty() ? std::vector<int64_t>() : ParseLengths(request.lengths);
  const auto select_files = [&](std::vector<std::string>& files) {
    std::set<std::string> selected;
    // An empty task name and kAnyLength match every file.
    for (const WeightedTask& task : tasks.empty() ? TaskMix(1) : tasks) {
      for (const int64_t length : lengths.empty() ? std::vector{kAnyLength} : lengths) {
        const size_t previous_count = selected.size();
        std::ranges::copy_if(
            files, std::inserter(selected, selected.end()), [&](const std::string& file) {
              const FileNameInfo name_info = ParseFileName("/" + file);
              const auto matches_pattern = [&](const std::string& pattern) {
                return fnmatch(pattern.c_str(), file.c_str(), 0) == 0;
              };
              return (task.name.empty() || task.name == name_info.task) &&
                     (length == kAnyLength ||
                      (!name_info.length.empty() &&
                       ParseSampleLength(name_info.length) == SampleLength{.count = length})) &&
                     (request.patterns.empty() ||
                      std::ranges::any_of(request.patterns, matches_pattern));
            });
        if (selected.size() == previous_count)
          throw UserError("it has no such file{}{}", task.name.empty() ? "" : " of " + task.name,
                          length == kAnyLength ? "" : " at " + FormatLength(length));
      }
    }
    files.assign(selected.begin(), selected.end());
    Log("fetching or verifying {}", FormatCount(std::ssize(files), "file"));
  };
  return FetchDataset(
      alias != aliases.end() ? alias->second : request.name.substr(kDatasetPrefix.size()),
      select_files, report_progress);
}

}  // namespace baton
