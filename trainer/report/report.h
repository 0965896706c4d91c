// `baton report`: renders runs and sweeps as one self-contained HTML page.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "dist/world/world.h"

namespace baton {

struct ReportRequest {
  std::vector<std::filesystem::path> directories;  // Of runs and sweeps; at least one.
  std::vector<std::string> overrides;              // For evaluating the runs' models.
  // Empty: report.html in the only directory. With several, comparison.html in `figures_directory`
  // or else in the working directory.
  std::filesystem::path output_path;
  std::filesystem::path figures_directory;  // If not empty, see WriteFigureFiles().
  // The test sample of a single run whose attention is shown. The defaults are the first task, the
  // last stage's length, and the first sample whose deciding fact precedes the last segment.
  std::string task, length;
  int64_t sample_index = -1;
};

// Collective. Rank 0 writes the page and prints its path. If a run's best checkpoint has no stored
// evaluation, runs the default evaluation first.
void WriteReport(const World& world, const ReportRequest& request);

}  // namespace baton
