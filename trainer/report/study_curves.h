// The loss and validation curves of a study's trials, side by side.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "trainer/report/facet_layout.h"
#include "trainer/report/page.h"
#include "trainer/report/run_curves.h"

namespace baton {

class StudyCurves {
 public:
  // `comparison` must outlive this object.
  explicit StudyCurves(const Comparison& comparison);

  // Keeps a bounded number of points if `trial`, which belongs to the comparison, is plotted.
  void AddTrial(const StudyTrial& trial, const RunCurves& curves);
  // Appends a section with the curves against tokens, and one against steps.
  void AppendSections(std::vector<Section>& sections) const;

 private:
  using TrialCurves = std::map<const StudyTrial*, Curve>;

  Figure MakeFigure(const CurveQuantity& quantity, const TrialCurves& curves,
                    bool is_by_step) const;

  size_t seed_count_;  // The most that are plotted of one setting.
  FacetLayout layout_;
  std::set<const StudyTrial*> plotted_trials_;
  std::map<CurveQuantity, TrialCurves> curves_;
};

}  // namespace baton
