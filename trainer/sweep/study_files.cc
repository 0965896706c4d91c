#include "trainer/sweep/study_files.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <print>
#include <ranges>

#include "base/files.h"
#include "base/strings.h"
#include "base/text_bytes.h"
#include "data/formats/csv.h"
#include "trainer/store/tensorboard_writer.h"
#include "trainer/sweep/study_tables.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// Counts are exact, and other numbers have six significant digits.
std::string FormatCsvNumber(double value) {
  if (std::isnan(value)) return "";
  return value == std::round(value) ? std::format("{:.0f}", value) : std::format("{:.6g}", value);
}

// Returns the names of the study's columns, without the scores by depth.
std::vector<std::string> ListFileColumns(const Study& study) {
  std::vector<std::string> names;
  for (const auto& [name, score] : study.columns) {
    if (!score || score->group_field != kDepthField) names.push_back(name);
  }
  return names;
}

// Returns `before`, the study's axes, and `after`. An axis whose name is taken gets a suffix.
std::vector<std::string> MakeCsvHeader(std::vector<std::string> before, const Study& study,
                                       const std::vector<std::string>& after) {
  for (const std::string& axis : study.axes) {
    const bool is_taken = std::ranges::contains(before, axis) || std::ranges::contains(after, axis);
    before.push_back(is_taken ? axis + " (axis)" : axis);
  }
  before.append_range(after);
  return before;
}

// Keeps a file at `path` that Baton did not write, which lacks the column kStateSizeColumn.
void BackUpForeignTrialsCsv(const std::filesystem::path& path) {
  std::string header;
  if (!std::getline(std::ifstream(path), header) || header.contains(kStateSizeColumn)) return;
  Log("the earlier {} is now {}", path.string(), RenameToBackupOrThrow(path).string());
}

void WriteTrialHyperparameters(const Study& study, const StudyTrial& trial) {
  std::map<std::string, double> scores = GetTrialValues(study, trial);
  if (scores.empty()) return;
  for (const auto& [name, score] : study.columns) {
    if (score && !score->group_field.empty()) scores.erase(name);
  }
  std::map<std::string, std::string> hyperparameters(std::from_range,
                                                     std::views::zip(study.axes, trial.labels));
  if (trial.seed) hyperparameters.emplace("seed", std::to_string(*trial.seed));
  WriteFinalScores(trial.directory, hyperparameters, trial.result.step_count, scores);
}

}  // namespace

std::string FormatSettingsCsv(const Study& study) {
  const std::vector<std::string> columns = ListFileColumns(study);
  // The ranking and the costs follow the note.
  const auto make_fields = [&](const StudySetting& setting) {
    std::vector<std::pair<std::string, std::string>> fields = {
        {"seeds", std::to_string(setting.scored_seed_count)}};
    for (const std::string& column : columns) {
      const Statistics statistics =
          setting.statistics.contains(column) ? setting.statistics.at(column) : Statistics();
      if (column == kRankingColumn) {
        const auto format_rank = [](int64_t rank) { return rank > 0 ? std::to_string(rank) : ""; };
        fields.insert(fields.end(), {{"note", setting.note},
                                     {"rank", format_rank(setting.rank)},
                                     {"best rank", format_rank(setting.best_rank)},
                                     {"worst rank", format_rank(setting.worst_rank)},
                                     {"score low", FormatCsvNumber(statistics.low)},
                                     {"score high", FormatCsvNumber(statistics.high)}});
      }
      fields.emplace_back(column + " mean", FormatCsvNumber(statistics.mean));
      fields.emplace_back(column + " sd", FormatCsvNumber(statistics.stddev));
    }
    return fields;
  };
  std::string csv = FormatCsvLine(
      MakeCsvHeader({}, study, std::ranges::to<std::vector>(make_fields({}) | std::views::keys)));
  for (const StudySetting& setting : study.settings) {
    std::vector<std::string> line = setting.labels;
    line.append_range(make_fields(setting) | std::views::values);
    csv += FormatCsvLine(line);
  }
  return csv;
}

std::string FormatTrialsCsv(const Study& study) {
  const std::vector<std::string> columns = ListFileColumns(study);
  std::vector<std::string> headers = {"seed", "state"};
  headers.append_range(columns);
  std::string csv = FormatCsvLine(MakeCsvHeader({"trial"}, study, headers));
  for (const StudySetting& setting : study.settings) {
    for (const StudyTrial& trial : setting.trials) {
      std::vector<std::string> line = {trial.name};
      line.append_range(trial.labels);
      line.push_back(trial.seed ? std::to_string(*trial.seed) : "");
      line.push_back(DescribeOutcome(trial.result));
      const std::map<std::string, double> values = GetTrialValues(study, trial);
      for (const std::string& column : columns)
        line.push_back(FormatCsvNumber(values.contains(column) ? values.at(column) : NAN));
      csv += FormatCsvLine(line);
    }
  }
  return csv;
}

std::string FormatSettingsJson(const Study& study) {
  const std::vector<std::string> columns = ListFileColumns(study);
  std::string lines;
  for (const StudySetting& setting : study.settings) {
    nlohmann::ordered_json json = {{"settings", nlohmann::ordered_json::object()},
                                   {"seeds", setting.scored_seed_count},
                                   {"note", setting.note}};
    for (const auto& [axis, label] : std::views::zip(study.axes, setting.labels))
      json["settings"][axis] = label;
    for (const StudyTrial& trial : setting.trials) json["trials"].push_back(trial.name);
    if (setting.rank > 0) {
      json["rank"] = setting.rank;
      json["rank_interval"] = {setting.best_rank, setting.worst_rank};
    }
    for (const std::string& column : columns) {
      if (!setting.statistics.contains(column)) continue;
      const auto [mean, stddev, low, high] = setting.statistics.at(column);
      json[column] = {{"mean", mean}, {"sd", stddev}, {"interval", {low, high}}};
    }
    lines += FormatJsonLine(json);
  }
  return lines;
}

Study PublishSweepResults(const std::filesystem::path& directory, const SweepManifest& manifest,
                          bool as_json) {
  // Another job may have added trials since this one wrote `manifest`.
  const Study stored_study = ReadStudy(directory, ReadSweepManifest(directory));
  WriteFileAtomically(directory / "table.csv", FormatSettingsCsv(stored_study));
  BackUpForeignTrialsCsv(directory / "trials.csv");
  WriteFileAtomically(directory / "trials.csv", FormatTrialsCsv(stored_study));
  for (const StudySetting& setting : stored_study.settings) {
    for (const StudyTrial& trial : setting.trials) WriteTrialHyperparameters(stored_study, trial);
  }

  Study study = ReadStudy(directory, manifest);
  if (as_json) {
    std::print("{}", FormatSettingsJson(study));
  } else {
    const auto texts = MakeStudyTables(study) | std::views::transform(FormatText);
    std::print("{}", RemoveControlCharacters(JoinStrings(texts, "\n")));
  }
  std::fflush(stdout);
  return study;
}

}  // namespace baton
