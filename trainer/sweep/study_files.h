// The machine-readable results of a sweep. docs/reference/sweeps.md specifies their columns.
#pragma once

#include "trainer/sweep/study.h"

namespace baton {

// One row per setting: the content of table.csv.
std::string FormatSettingsCsv(const Study& study);
// One row per trial: the content of trials.csv.
std::string FormatTrialsCsv(const Study& study);
// One line per setting: the output of --json.
std::string FormatSettingsJson(const Study& study);

// Writes table.csv, trials.csv and TensorBoard's hyperparameters for all trials in the sweep
// `directory`. Prints the tables of the trials in `manifest`, and returns their study.
Study PublishSweepResults(const std::filesystem::path& directory, const SweepManifest& manifest,
                          bool as_json);

}  // namespace baton
