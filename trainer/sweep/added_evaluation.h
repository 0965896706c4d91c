// The files that `baton eval SWEEP` writes besides the trials' own.
#pragma once

#include <span>

#include "trainer/sweep/study.h"

namespace baton {

// Adds an evaluation with the normalized `request` to the sweep.json in `directory`, and returns
// it. It replaces an added one called `name`, but keeps that one's outputs if nothing else differs.
// An empty `name` is derived from `request`, and made unique. Throws UserError if the sweep's file
// defines `name` differently.
Evaluation AddSweepEvaluation(const std::filesystem::path& directory, const std::string& name,
                              const EvalRequest& request);
// Throws UserError unless the sweep has an added evaluation called `name`.
void RemoveSweepEvaluation(const std::filesystem::path& directory, const std::string& name);

// Joins the per-sample files that the evaluation `name` wrote for `trials` into one at `path`. Each
// line gains the trial's name, its label on each of `axes` and its seed.
void JoinPerSampleFiles(std::span<const StudyTrial> trials, const std::vector<std::string>& axes,
                        const std::string& name, const std::filesystem::path& path);
// Copies each trial's predictions to a subdirectory of `output_directory` with the trial's name.
void CopyPredictions(std::span<const StudyTrial> trials, const std::string& name,
                     const std::filesystem::path& output_directory);

}  // namespace baton
