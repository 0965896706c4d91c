// Formats the quantities of a study as the columns of a table.
#pragma once

#include <algorithm>
#include <array>
#include <format>

#include "base/strings.h"
#include "trainer/sweep/study.h"
#include "trainer/ui/stopwatch.h"
#include "trainer/ui/table.h"

namespace baton {

// Formats `count` with three significant digits, like "256", "12.3k" or "1.50M".
inline std::string FormatWithPrefix(double count) {
  constexpr std::array kPrefixes = {"", "k", "M", "B", "T"};
  size_t index = 0;
  for (; count >= 999.5 && index + 1 < kPrefixes.size(); ++index) count /= 1000;
  const int decimal_count = index == 0 || count >= 99.95 ? 0 : count >= 9.995 ? 1 : 2;
  return std::format("{:.{}f}{}", count, decimal_count, kPrefixes[index]);
}

inline std::string FormatScore(Metric metric, double value) {
  return metric == Metric::kBitsPerByte ? std::format("{:.3f}", value)
                                        : std::format("{:.1f}", 100 * value);
}

// Builds a table with one row per setting, column by column.
class SettingTable {
 public:
  SettingTable(const Study& study, Table table) : study_(study), table_(std::move(table)) {
    for (int index = 0; index < std::ssize(study.settings); ++index)
      table_.rows.push_back({.setting_index = index});
    for (size_t axis = 0; axis < study.axes.size(); ++axis) {
      AddColumn({study.axes[axis]}, [&](const StudySetting& setting) {
        return Table::Cell{.text = setting.labels[axis],
                           .value = ParseNumber<double>(setting.labels[axis])};
      });
    }
    table_.label_column_count = study.axes.size();
  }

  void AddColumn(Table::Column column, const auto& make_cell) {
    table_.columns.push_back(std::move(column));
    for (Table::Row& row : table_.rows)
      row.cells.push_back(make_cell(study_.settings[row.setting_index]));
  }

  // Adds the study's column `name`, whose mean `format_mean` formats.
  void AddMeanColumn(std::string header, const std::string& name, const auto& format_mean) {
    AddColumn({std::move(header), true}, [&](const StudySetting& setting) {
      if (!setting.statistics.contains(name)) return Table::Cell{"-"};
      const double mean = setting.statistics.at(name).mean;
      return Table::Cell{.text = format_mean(mean), .value = mean};
    });
  }

  // Adds a score's mean with its standard deviation, or with its interval if `shows_interval`.
  void AddScoreColumn(std::string header, const std::string& name, Metric metric,
                      bool shows_interval = false) {
    const auto format_score = [&](double value) { return FormatScore(metric, value); };
    AddMeanColumn(std::move(header), name, format_score);
    const bool is_fraction = metric != Metric::kBitsPerByte;
    double best = NAN;
    for (Table::Row& row : table_.rows) {
      Table::Cell& cell = row.cells.back();
      if (!cell.value) continue;
      const auto [mean, stddev, low, high] = study_.settings[row.setting_index].statistics.at(name);
      if (shows_interval && !std::isnan(low))
        cell.detail = std::format("[{}, {}]", format_score(low), format_score(high));
      if (!shows_interval && !std::isnan(stddev)) cell.detail = "± " + format_score(stddev);
      if (is_fraction) cell.heat = mean;
      best = is_fraction ? std::fmax(best, mean) : std::fmin(best, mean);
    }
    for (Table::Row& row : table_.rows)
      row.cells.back().is_best =
          table_.rows.size() > 1 && row.cells.back().text == format_score(best);
  }

  // Adds the costs, and the notes if there are any.
  Table Finish() && {
    AddMeanColumn("tokens", kTokensColumn, FormatWithPrefix);
    AddMeanColumn("time", kSecondsColumn, [](double seconds) {
      return seconds < 10 ? std::format("{:.1f}s", seconds) : FormatDuration(seconds);
    });
    AddMeanColumn("parameters", kParametersColumn, FormatWithPrefix);
    if (std::ranges::any_of(study_.settings, HasFrozenParameters))
      AddMeanColumn("trainable", kTrainableParametersColumn, FormatWithPrefix);
    AddMeanColumn("state", kStateSizeColumn, FormatWithPrefix);
    if (std::ranges::any_of(study_.settings,
                            [](const auto& setting) { return !setting.note.empty(); }))
      AddColumn({"note"}, [](const StudySetting& setting) { return Table::Cell{setting.note}; });
    return std::move(table_);
  }

 private:
  static bool HasFrozenParameters(const StudySetting& setting) {
    return std::ranges::any_of(setting.trials, [](const StudyTrial& trial) {
      return trial.cost.trainable_parameter_count < trial.cost.parameter_count;
    });
  }

  const Study& study_;
  Table table_;
};

}  // namespace baton
