// The curves in a run's metrics.jsonl.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "trainer/report/plot.h"
#include "trainer/store/run_directory.h"

namespace baton {

struct CurvePoint {
  int64_t step = 0;
  int64_t token_count = 0;  // Trained up to and including `step`.
  int32_t stage = 0, segment_count = 0;
  double value = 0;  // In the unit of CurveQuantity::MakeColumn().
};
using Curve = std::vector<CurvePoint>;

// In the order of a report.
enum class CurveKind {
  kTrainingLoss,
  kExactMatch,
  kValidationLoss,
  kTrackedExactMatch,
  kTrackedLoss,
  kLearningRate,
  kThroughput,
  kMemoryMetric,
};

struct CurveQuantity {
  CurveKind kind = CurveKind::kTrainingLoss;
  std::string qualifier;  // The tracked length, or the name of the memory's metric.

  std::string GetTitle() const;
  PlotColumn MakeColumn() const;
  // By kind, and then from the shortest tracked length to the longest.
  bool operator<(const CurveQuantity& other) const;
};

// By task. A quantity of the training steps has one curve, under "".
using TaskCurves = std::map<std::string, Curve>;
using RunCurves = std::map<CurveQuantity, TaskCurves>;

// Omits values that are not finite, and training losses of 0, which a log scale can't show.
RunCurves ReadRunCurves(const RunDirectory& run);

// Returns the mean over the tasks that have a value at each step.
Curve AverageTasks(const TaskCurves& curves);

// Replaces equally long runs of consecutive points by their mean value at the last one's step, so
// that at most `max_point_count` remain, plus one per stage: no run crosses a stage's end.
Curve DownsampleCurve(const Curve& curve, size_t max_point_count);

// Returns true if `point`, an element of `curve`, is the last of its stage.
bool IsStageEnd(const Curve& curve, const CurvePoint& point);

}  // namespace baton
