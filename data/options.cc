#include "data/options.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <map>

#include "base/error.h"
#include "base/strings.h"

namespace baton {
namespace {

double ParseWeight(std::string_view text) {
  const std::optional<double> weight = ParseNumber<double>(Trim(text));
  if (!weight || !std::isfinite(*weight) || *weight <= 0) {
    throw UserError("a task's weight must be a positive number, not '{}'", Trim(text));
  }
  return *weight;
}

}  // namespace

int ParseTaskId(std::string_view name) {
  const std::string lower = ToLower(Trim(name));
  const auto named_task = std::ranges::find(kNamedTasks, lower);
  if (named_task != kNamedTasks.end())
    return kBabiTaskCount + 1 + static_cast<int>(named_task - kNamedTasks.begin());
  const int task_id = lower.starts_with("qa") ? ParseNumber<int>(lower.substr(2)).value_or(0) : 0;
  if (task_id < 1 || task_id > kBabiTaskCount) {
    throw UserError(
        "unknown task '{}': give qa1 to qa20, a range (qa1-qa10), {}, or a list (qa1,copy)",
        Trim(name), JoinStrings(kNamedTasks, ", "));
  }
  return task_id;
}

std::string GetTaskName(int task_id) {
  return task_id <= kBabiTaskCount ? std::format("qa{}", task_id)
                                   : std::string(kNamedTasks[task_id - kBabiTaskCount - 1]);
}

bool IsBabiTask(std::string_view task) { return task.starts_with("qa"); }

bool IsStoryTask(std::string_view task) { return ParseTaskId(task) <= ParseTaskId("reasoning"); }

bool IsPairTask(std::string_view task) { return task == "remember" || task == "rewrite"; }

bool IsNeedleTask(std::string_view task) {
  return task == "passkey" || task == "multikey" || task == "variables";
}

bool IsLongContextTask(std::string_view task) { return IsStoryTask(task) || IsNeedleTask(task); }

bool HasLongContextTask(const TaskMix& tasks) {
  return std::ranges::any_of(tasks, IsLongContextTask, &WeightedTask::name);
}

bool HasTask(const TaskMix& tasks, std::string_view task) {
  return std::ranges::contains(tasks, task, &WeightedTask::name);
}

bool HasStoryTask(const TaskMix& tasks) {
  return std::ranges::any_of(tasks, IsStoryTask, &WeightedTask::name);
}

HaystackKind GetHaystackKind(const DataOptions& options, std::string_view task) {
  return options.haystack.value_or(task == "multikey" ? HaystackKind::kNoise
                                                      : HaystackKind::kRepeat);
}

bool ReadsNoise(const DataOptions& options) {
  return std::ranges::any_of(options.tasks, [&](const WeightedTask& task) {
    return IsStoryTask(task.name) ||
           (IsNeedleTask(task.name) && GetHaystackKind(options, task.name) == HaystackKind::kNoise);
  });
}

TaskMix ParseTasks(std::string_view text) {
  std::map<int, double> weights;
  for (std::string_view part : SplitString(text, ',')) {
    double weight = 1;
    if (const size_t colon = part.find(':'); colon != std::string_view::npos) {
      weight = ParseWeight(part.substr(colon + 1));
      part = part.substr(0, colon);
    }
    const size_t dash = part.find('-');
    const int first = ParseTaskId(part.substr(0, dash));
    int last = first;
    if (dash != std::string_view::npos) {
      const std::string end(Trim(part.substr(dash + 1)));
      last = ParseTaskId(ParseNumber<int>(end) ? "qa" + end : end);
    }
    if (last != first && last > kBabiTaskCount)
      throw UserError("a task range must lie within qa1 to qa20, not '{}'", Trim(part));
    if (last < first) throw UserError("the task range '{}' is in descending order", Trim(part));
    for (int task_id = first; task_id <= last; ++task_id) {
      if (!weights.emplace(task_id, weight).second) {
        throw UserError("task {} is listed twice in '{}'", GetTaskName(task_id), text);
      }
    }
  }
  TaskMix tasks;
  for (const auto& [task_id, weight] : weights) tasks.push_back({GetTaskName(task_id), weight});
  return tasks;
}

std::string FormatTasks(const TaskMix& tasks) {
  std::vector<std::string> parts;
  // Each iteration formats one run [first, last] of consecutive bAbI tasks with equal weights.
  for (size_t first = 0, last = 0; first < tasks.size(); first = ++last) {
    while (last + 1 < tasks.size() && IsBabiTask(tasks[last + 1].name) &&
           tasks[last + 1].weight == tasks[first].weight &&
           ParseTaskId(tasks[last + 1].name) == ParseTaskId(tasks[last].name) + 1) {
      ++last;
    }
    std::string part = tasks[first].name;
    if (last > first) part += "-" + tasks[last].name;
    if (tasks[first].weight != 1) part += ':' + FormatValue(tasks[first].weight);
    parts.push_back(std::move(part));
  }
  return JoinStrings(parts, ",");
}

}  // namespace baton
