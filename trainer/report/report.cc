#include "trainer/report/report.h"

#include <print>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/strings.h"
#include "trainer/report/block_names.h"
#include "trainer/report/figure_files.h"
#include "trainer/report/run_report.h"
#include "trainer/report/study_report.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Names each directory by as many of its last components as make all names distinct.
std::vector<ComparisonSource> NameSources(const std::vector<fs::path>& directories) {
  std::vector<ComparisonSource> sources;
  std::vector<fs::path> remaining_paths;
  std::set<fs::path> resolved_paths;
  for (const fs::path& directory : directories) {
    // A single run may be starting, and not have written its config yet.
    const bool has_files =
        IsSweepDirectory(directory) || fs::exists(RunDirectory(directory).config_path());
    if (!has_files && (directories.size() > 1 || !fs::is_directory(directory)))
      throw UserError("{} holds no run", directory.string());
    if (!resolved_paths.insert(remaining_paths.emplace_back(fs::canonical(directory))).second)
      throw UserError("{} is given twice", directory.string());
    sources.push_back({directory});
  }
  for (std::set<std::string> names; names.size() < sources.size();) {
    names.clear();
    for (const auto& [source, path] : std::views::zip(sources, remaining_paths)) {
      source.name.insert(0, path.filename().string() + (source.name.empty() ? "" : "/"));
      path = path.parent_path();
      names.insert(source.name);
    }
  }
  return sources;
}

// Logs the options of `request` that have no effect on its directories.
void LogUnusedOptions(const ReportRequest& request) {
  const bool has_run = !std::ranges::all_of(request.directories, IsSweepDirectory);
  if (!has_run && !request.overrides.empty()) {
    Log("warning: {} has no effect on a sweep's report, which evaluates nothing; `baton eval "
        "SWEEP` adds an evaluation",
        request.overrides[0]);
  }
  if ((!has_run || request.directories.size() > 1) &&
      (!request.task.empty() || !request.length.empty() || request.sample_index >= 0))
    Log("warning: --task, --length and --index have an effect only on the report of a single run");
}

fs::path ChooseOutputPath(const ReportRequest& request) {
  if (!request.output_path.empty()) return request.output_path;
  if (request.directories.size() == 1) return request.directories[0] / "report.html";
  return request.figures_directory / "comparison.html";
}

// Collective. Returns the report on rank 0.
Report MakeReport(const World& world, const ReportRequest& request,
                  std::vector<ComparisonSource> sources) {
  if (sources.size() == 1 && !IsSweepDirectory(sources[0].directory))
    return MakeRunReport(world, RunDirectory(sources[0].directory), request);
  for (ComparisonSource& source : sources) {
    if (!IsSweepDirectory(source.directory))
      source.evaluations = LoadRunEvaluations(world, RunDirectory(source.directory), request);
  }
  return world.rank() == 0 ? MakeStudyReport(ReadComparison(sources)) : Report();
}

}  // namespace

void WriteReport(const World& world, const ReportRequest& request) {
  RequireReportSupport();
  const std::vector<ComparisonSource> sources = NameSources(request.directories);
  LogUnusedOptions(request);
  const fs::path output_path = ChooseOutputPath(request);
  if (fs::exists(output_path) && !IsReportFile(output_path))
    throw UserError("{} exists, and is no report; give another --out", output_path.string());
  Report report = MakeReport(world, request, sources);
  if (world.rank() != 0) return;
  constexpr size_t kMaxTitleNameCount = 4;
  report.title = JoinStrings(sources | std::views::take(kMaxTitleNameCount) |
                                 std::views::transform(&ComparisonSource::name),
                             ", ");
  if (sources.size() > kMaxTitleNameCount)
    report.title += std::format(" and {} more", sources.size() - kMaxTitleNameCount);
  NormalizeNames(report.sections);
  for (View& view : report.subviews) NormalizeNames(view.sections);
  // The page comes first, so that an edited figure file does not withhold it.
  if (!request.figures_directory.empty()) CreateDirectories(request.figures_directory);
  WriteFileAtomically(output_path, RenderPage(report));
  if (!request.figures_directory.empty()) WriteFigureFiles(report, request.figures_directory);
  std::print("{}\n", output_path.string());
}

}  // namespace baton
