// `baton eval`: scores a model on generated tasks at several lengths, on BABILong files, or on a
// text.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "dist/world/world.h"
#include "trainer/eval/scores.h"

namespace baton {

class TrainedModel;

struct EvalRequest {
  std::string model;  // A checkpoint, run directory or pretrained backbone (see TrainedModel).
  std::vector<std::string> overrides;
  std::string tasks;         // Empty: the training tasks, or those that each file contains.
  std::string lengths;       // Empty: 0k,1k,4k if a task has noise, otherwise 0k.
  int64_t sample_count = 0;  // 0: kDefaultSampleCount per task and length, or all of a file.
  std::vector<std::string> files;
  std::string text_path;
  int64_t max_token_count = std::numeric_limits<int64_t>::max();  // Applies to `text_path`.
  bool held_out = false;  // Use held-out training data instead of the test split.
  bool blank_memory = false;
  bool by_position = false;
  bool by_segment = false;            // Requires `text_path`.
  std::string predictions_directory;  // If not empty, the output directory for CSV files.
  std::string per_sample_path;        // If not empty, the output file with a JSON line per sample.
  std::vector<std::string> group_fields;  // Adds the scores by each value of each of these fields.
  bool json = false;
};

// Returns `request.overrides`, followed by data.tasks=... if `request.tasks` is set.
std::vector<std::string> GetConfigOverrides(const EvalRequest& request);

// Collective. Loads the model and evaluates it; rank 0 prints the results on standard output.
void RunEvalCommand(const World& world, const EvalRequest& request);

// Collective. Evaluates the tasks or files of `request` without printing, and calls `on_entry` as
// each entry completes. Resumes an interrupted evaluation with the same inputs. If the model came
// from a run directory, saves the results there for `baton report`. Rank 0 must have loaded
// `trained` with ModelLoadOptions::hashes_weights.
std::vector<ScoreEntry> ScoreModel(const TrainedModel& trained, const EvalRequest& request,
                                   const std::function<void(const ScoreEntry&)>& on_entry = {});

}  // namespace baton
