#include "trainer/report/sample_section.h"

#include <format>

#include "trainer/eval/evaluator.h"
#include "trainer/report/attention_maps.h"
#include "trainer/report/plot.h"

namespace baton {
namespace {

void AddMemoryChangeFigure(const MemoryTrace& trace, std::vector<ReportBlock>& blocks) {
  Plot plot(trace.segments.size() <= kMaxDottedPointCount ? PlotKind::kLines : PlotKind::kCurves,
            {{PlotRole::kX, "segment"},
             {PlotRole::kY, "change of the state, relative to its norm", PlotScale::kFromZero},
             {PlotRole::kRule, "fact"}});
  for (int64_t segment_number = 0; const MemoryTrace::SegmentRecord& segment : trace.segments) {
    Plot::Row row = {++segment_number, segment.relative_change, nullptr};
    if (segment.ends_fact) row.back() = segment.ends_deciding_fact ? "deciding" : "fact";
    plot.AddRow(std::move(row));
  }
  if (plot.FindColumn(PlotRole::kY) == nullptr) return;
  blocks.emplace_back(std::move(plot).ToFigure(
      "Memory change by segment",
      "The distance between successive memories. A vertical line marks the end of a fact."));
}

}  // namespace

Section MakeSampleSection(const TrainedModel& trained, const Question& question) {
  const Tokenizer& tokenizer = trained.model_setup().tokenizer;
  Section section{"Inside one sample"};
  const auto add_paragraph = [&](std::string text) {
    section.blocks.emplace_back(Paragraph{std::move(text)});
  };
  Question unlabeled = question;
  if (question.prompt.label_count() > 0) {
    unlabeled.prompt.set_label_count(0);
    add_paragraph(std::format("{}, {} tokens, of which {} are scored.", question.task,
                              question.prompt.size(), question.prompt.label_count()));
  } else {
    const std::array max_new_tokens = {
        GetDecodeLimit(question, trained.model_setup().config.eval.max_answer)};
    const auto answer = Evaluator(trained.model(), trained.model_setup(), trained.runtime())
                            .GenerateAnswers({&unlabeled.prompt, 1}, max_new_tokens, 1, {})[0]
                            .text;
    add_paragraph(std::format("{}, {} tokens. {} The target is “{}”, and the model says “{}”.",
                              question.task, question.prompt.size(), question.text, question.target,
                              answer.value_or("")));
  }
  std::string facts;
  for (const auto& [begin, end] : question.prompt.fact_ranges()) {
    std::vector<int32_t> token_ids(end - begin);
    question.prompt.Read(begin, token_ids);
    facts += tokenizer.DecodeContinuation(token_ids);
  }
  if (!facts.empty()) add_paragraph("Its facts: " + facts);
  const MemoryTrace trace = TraceMemory(trained.model(), unlabeled);
  AddMemoryChangeFigure(trace, section.blocks);
  AddAttentionMaps(trained, unlabeled.prompt, trace, section.blocks);
  return section;
}

}  // namespace baton
