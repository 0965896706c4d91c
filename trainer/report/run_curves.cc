#include "trainer/report/run_curves.h"

#include <array>
#include <cmath>
#include <format>
#include <utility>

#include "base/arithmetic.h"
#include "trainer/report/score_columns.h"
#include "trainer/store/metrics_file.h"

namespace baton {
namespace {

struct CurveStyle {
  const char *title, *header;  // Formats of CurveQuantity::qualifier.
  PlotScale scale;
};

// In the order of CurveKind.
constexpr std::array kCurveStyles = {
    CurveStyle{"Training loss", "training loss (nats per token)", PlotScale::kLog},
    CurveStyle{"Validation: exact match", "validation exact match (%)", PlotScale::kPercent},
    CurveStyle{"Validation: loss", "validation loss (nats per token)", PlotScale::kLinear},
    CurveStyle{"Validation at {}: exact match", "exact match at {} (%)", PlotScale::kPercent},
    CurveStyle{"Validation at {}: loss", "loss at {} (nats per token)", PlotScale::kLinear},
    CurveStyle{"Learning rate", "learning rate", PlotScale::kFromZero},
    CurveStyle{"Throughput", "tokens per second", PlotScale::kFromZero},
    CurveStyle{"{}", "{}", PlotScale::kLinear}};

}  // namespace

std::string CurveQuantity::GetTitle() const {
  return std::vformat(kCurveStyles[std::to_underlying(kind)].title,
                      std::make_format_args(qualifier));
}

PlotColumn CurveQuantity::MakeColumn() const {
  const CurveStyle& style = kCurveStyles[std::to_underlying(kind)];
  return {PlotRole::kY, std::vformat(style.header, std::make_format_args(qualifier)), style.scale};
}

bool CurveQuantity::operator<(const CurveQuantity& other) const {
  if (kind != other.kind) return kind < other.kind;
  if (qualifier == other.qualifier || kind == CurveKind::kMemoryMetric)
    return qualifier < other.qualifier;
  return SortLengths({qualifier, other.qualifier})[0] == qualifier;
}

RunCurves ReadRunCurves(const RunDirectory& run) {
  RunCurves curves;
  int64_t token_count = 0;
  ReadMetrics(run.metrics_path(), /*after_step=*/0, [&](const MetricsRecord& record) {
    const auto add_point = [&](const CurveQuantity& quantity, const std::string& task,
                               double value) {
      if (!std::isfinite(value)) return;
      curves[quantity][task].emplace_back(record.step, token_count, record.stage,
                                          record.segment_count, value);
    };
    if (record.kind == "train") {
      token_count += record.token_count;
      if (record.loss > 0) add_point({CurveKind::kTrainingLoss}, "", record.loss);
      add_point({CurveKind::kLearningRate}, "", record.learning_rate);
      add_point({CurveKind::kThroughput}, "", record.token_count / record.seconds);
      for (const auto& [name, value] : record.memory_metrics)
        add_point({CurveKind::kMemoryMetric, name}, "", value);
    }
    for (const auto& [task, value] : record.exact_match)
      add_point({CurveKind::kExactMatch}, task, 100 * value);
    for (const auto& [task, value] : record.task_loss)
      add_point({CurveKind::kValidationLoss}, task, value);
    const auto add_tracked_point = [&](CurveKind kind, const std::string& key, double value) {
      const size_t separator = key.find('@');
      add_point({kind, key.substr(separator + 1)}, key.substr(0, separator), value);
    };
    for (const auto& [key, value] : record.tracked_exact_match)
      add_tracked_point(CurveKind::kTrackedExactMatch, key, 100 * value);
    for (const auto& [key, value] : record.tracked_loss)
      add_tracked_point(CurveKind::kTrackedLoss, key, value);
  });
  return curves;
}

Curve AverageTasks(const TaskCurves& curves) {
  if (curves.size() == 1) return curves.begin()->second;
  std::map<int64_t, Curve> points_by_step;
  for (const auto& [task, curve] : curves) {
    for (const CurvePoint& point : curve) points_by_step[point.step].push_back(point);
  }
  Curve means;
  for (const auto& [step, points] : points_by_step) means.push_back(DownsampleCurve(points, 1)[0]);
  return means;
}

Curve DownsampleCurve(const Curve& curve, size_t max_point_count) {
  const int64_t bucket_size = CeilDivide(std::ssize(curve), static_cast<int64_t>(max_point_count));
  Curve means;
  double sum = 0;
  for (int64_t count = 0; const CurvePoint& point : curve) {
    sum += point.value;
    if (++count < bucket_size && !IsStageEnd(curve, point)) continue;
    means.emplace_back(point).value = std::exchange(sum, 0) / std::exchange(count, 0);
  }
  return means;
}

bool IsStageEnd(const Curve& curve, const CurvePoint& point) {
  return &point == &curve.back() || curve[&point - curve.data() + 1].stage != point.stage;
}

}  // namespace baton
