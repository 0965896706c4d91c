#include "trainer/report/study_curves.h"

#include <algorithm>
#include <format>

namespace baton {
namespace {

// More dash patterns can't be told apart.
constexpr size_t kMaxPlottedSeedCount = 5;
constexpr size_t kMaxCurveCountPerPanel = 10;
constexpr size_t kMaxPointCountPerFigure = 12'000;

size_t CountPlottedSeeds(const Study& study) {
  size_t seed_count = 1;
  for (const StudySetting& setting : study.settings)
    seed_count = std::max(seed_count, setting.trials.size());
  return std::min(seed_count, kMaxPlottedSeedCount);
}

}  // namespace

StudyCurves::StudyCurves(const Comparison& comparison)
    : seed_count_(CountPlottedSeeds(comparison.study)),
      layout_(comparison,
              {std::min(FacetOptions().max_color_count, kMaxCurveCountPerPanel / seed_count_)}) {
  for (const StudySetting* setting : layout_.settings()) {
    for (const StudyTrial& trial : setting->trials | std::views::take(seed_count_))
      plotted_trials_.insert(&trial);
  }
}

void StudyCurves::AddTrial(const StudyTrial& trial, const RunCurves& curves) {
  if (!plotted_trials_.contains(&trial)) return;
  const size_t point_count =
      std::min<size_t>(kMaxPointCountPerFigure / plotted_trials_.size(), 120);
  for (const auto& [quantity, task_curves] : curves) {
    if (quantity.kind <= CurveKind::kTrackedLoss)
      curves_[quantity][&trial] = DownsampleCurve(AverageTasks(task_curves), point_count);
  }
}

Figure StudyCurves::MakeFigure(const CurveQuantity& quantity, const TrialCurves& curves,
                               bool is_by_step) const {
  Plot plot(
      PlotKind::kCurves, layout_.MakeColumns(),
      {{seed_count_ > 1 ? PlotRole::kDash : PlotRole::kDetail, "seed"},
       {is_by_step ? PlotRole::kX : PlotRole::kDetail, "step", PlotScale::kFromZero},
       {is_by_step ? PlotRole::kDetail : PlotRole::kX, "tokens trained", PlotScale::kFromZero},
       quantity.MakeColumn(),
       {PlotRole::kDot, "segments of the stage that ends"},
       MakeFlagColumn()});
  bool omits_seeds = false;
  for (const StudySetting* setting : layout_.settings()) {
    omits_seeds = omits_seeds || setting->trials.size() > seed_count_;
    const Plot::PanelTitle panel = layout_.MakePanelTitle(*setting);
    for (const StudyTrial& trial : setting->trials) {
      if (!curves.contains(&trial)) continue;
      const Curve& curve = curves.at(&trial);
      const std::string anomaly = DescribeAnomaly(trial);
      for (const CurvePoint& point : curve) {
        using Json = nlohmann::ordered_json;
        Plot::Row row = layout_.MakeCells(*setting);
        row.append_range(
            Plot::Row{trial.seed.value_or(0), point.step, point.token_count, point.value,
                      IsStageEnd(curve, point) ? Json(point.segment_count) : Json(),
                      &point == &curve.back() && !anomaly.empty() ? Json(anomaly) : Json()});
        plot.AddRow(std::move(row), panel);
      }
    }
  }
  std::string caption = std::format(
      "One line per seed{}. A point ends a stage. A long curve shows means of consecutive steps.",
      quantity.kind == CurveKind::kTrainingLoss ? "" : ", averaged over the tasks");
  if (omits_seeds) caption += std::format(" The first {} seeds are shown.", seed_count_);
  return layout_.MakeFigure(
      std::move(plot), quantity.GetTitle() + (is_by_step ? " by step" : " by tokens"), caption);
}

void StudyCurves::AppendSections(std::vector<Section>& sections) const {
  if (curves_.empty()) return;
  Section by_tokens{"Curves by tokens"}, by_step{"Curves by step"};
  for (const auto& [quantity, curves] : curves_) {
    by_tokens.blocks.emplace_back(MakeFigure(quantity, curves, /*is_by_step=*/false));
    if (quantity.qualifier.empty())
      by_step.blocks.emplace_back(MakeFigure(quantity, curves, /*is_by_step=*/true));
  }
  sections.push_back(std::move(by_tokens));
  sections.push_back(std::move(by_step));
}

}  // namespace baton
