// `baton data`: prints a sample for inspection, or exports test samples for other models.
#pragma once

#include <string>
#include <vector>

#include "dist/world/world.h"

namespace baton {

struct DataRequest {
  std::string model;  // A config file, checkpoint, run directory or backbone (see LoadModelSetup).
  std::vector<std::string> overrides;
  std::string tasks;         // Empty: the config's data.tasks.
  std::string lengths;       // Of test samples. If empty, PrintSample() prints a training sample.
  int64_t stage_number = 0;  // From 1; 0 selects the last stage.
  int64_t sample_index = 0;
  int64_t sample_count = 100;  // Per exported file.
  std::string output_directory;
};

// Collective. Rank 0 prints one sample, with its facts, segment boundaries and scored tokens
// marked.
void PrintSample(const World& world, const DataRequest& request);

// Collective. Writes TASK-LENGTH.jsonl in BABILong's format for each task and length. The questions
// are those of `baton eval`, each in a context of exactly that length.
void ExportSamples(const World& world, const DataRequest& request);

}  // namespace baton
