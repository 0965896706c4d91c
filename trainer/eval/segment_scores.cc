#include "trainer/eval/segment_scores.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <numbers>
#include <ranges>

#include "base/error.h"
#include "base/strings.h"
#include "data/corpus/tokenized_text_file.h"
#include "data/mix.h"
#include "trainer/eval/evaluator.h"
#include "trainer/eval/text_score.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

// Tokens that the model processes from its initial memory state.
struct ScoredRange {
  TokenRange range;
  int64_t first_segment_index = 0;  // In its document.
};

// Returns each segment of `documents`, with the label of its last token, as a sequence. These have
// the losses of a blank memory, so that needs no second model, and they can share batches.
std::vector<ScoredRange> SplitIntoSegments(std::span<const ScoredRange> documents,
                                           int64_t segment_length) {
  std::vector<ScoredRange> segments;
  for (const ScoredRange& document : documents) {
    int64_t segment_index = 0;
    for (int64_t begin = document.range.begin; begin + 1 < document.range.end;
         begin += segment_length)
      segments.push_back(
          {{begin, std::min(begin + segment_length + 1, document.range.end)}, segment_index++});
  }
  return segments;
}

// Returns the losses of `sequences` by segment index. Ranks 0 to `reader_count` - 1 call it
// together. They take the sequences round-robin, or run each as a wavefront if that would leave at
// least half of them idle.
PositionLosses ComputeSegmentLosses(const Evaluator& evaluator, const TokenizedDocuments& text,
                                    std::span<const ScoredRange> sequences, int reader_count,
                                    const std::string& progress_title) {
  const World& world = evaluator.world();
  const int64_t segment_length = evaluator.model_setup().config.segment_length();
  const int pipeline_size =
      2 * std::ssize(sequences) <= reader_count ? evaluator.pipeline_size() : 1;
  const auto own_sequences = sequences | std::views::drop(world.rank() / pipeline_size) |
                             std::views::stride(reader_count / pipeline_size);
  double token_count = 0;
  for (const ScoredRange& sequence : own_sequences)
    token_count += sequence.range.end - sequence.range.begin - 1;
  const auto progress = MakeProgressCallback(progress_title, token_count / pipeline_size);

  // Adding zero gives the vectors the same size on every rank, as the all-reduce requires.
  PositionLosses total;
  for (const auto& [range, first_segment_index] : sequences)
    total.Add(first_segment_index + (range.end - range.begin - 2) / segment_length, 0, 0);
  const auto add_own_losses = [&] {
    for (const auto batch : own_sequences | std::views::chunk(evaluator.batch_size())) {
      std::vector<Sample> samples;
      for (const ScoredRange& sequence : batch) samples.push_back(text.MakeSample(sequence.range));
      const std::vector<PositionLosses> batch_losses =
          evaluator.ComputeSampleLosses(samples, pipeline_size, progress, "", LossIndex::kSegment);
      for (const auto& [sequence, losses] : std::views::zip(batch, batch_losses)) {
        for (int64_t i = 0; i < std::ssize(losses.sums); ++i)
          total.Add(sequence.first_segment_index + i, losses.sums[i], losses.counts[i]);
      }
    }
  };
  if (reader_count == 1) {
    add_own_losses();
    return total;
  }
  world.RunInterruptible(add_own_losses);
  return {world.AllReduceSum(total.sums), world.AllReduceSum(total.counts)};
}

}  // namespace

SegmentScores ScoreTextBySegment(const TrainedModel& trained, const EvalRequest& request) {
  CheckModelScoresText(trained.model_setup(), trained.changes());
  const ModelSetup& model_setup = trained.model_setup();
  const World& world = trained.runtime().world();
  const Evaluator evaluator(trained.model(), model_setup, trained.runtime());
  const int reader_count = CountTextReaders(world, request.text_path);
  if (world.rank() >= reader_count) return {};
  const TokenizedDocuments text = TokenizeDocuments(
      request.text_path, ConfigureTokenizer(model_setup.tokenizer, model_setup.config.data),
      MakeTextFileOptions(model_setup, request));
  if (!text.note.empty()) LogLine(text.note);
  std::vector<ScoredRange> documents;
  for (const TokenRange& range : text.ranges) {
    if (range.end - range.begin > 1) documents.push_back({range});
  }
  if (documents.empty())
    throw UserError("{} has no document of two tokens or more", request.text_path);

  const std::vector<ScoredRange> segments =
      SplitIntoSegments(documents, model_setup.config.segment_length());
  SegmentScores scores{
      .with_memory = ComputeSegmentLosses(evaluator, text, documents, reader_count, "reading"),
      .with_blank_memory = ComputeSegmentLosses(evaluator, text, segments, reader_count,
                                                "reading with a blank memory"),
      .document_count = std::ssize(documents),
      .conditions = DescribeTextConditions(trained, request)};
  if (!std::isfinite(scores.with_memory.mean() + scores.with_blank_memory.mean()))
    throw UserError("{} has no loss, because {}", request.text_path, kNonFiniteMessage);
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  scores.byte_counts.resize(scores.with_memory.sums.size());
  for (const auto& [range, segment_index] : segments) {
    scores.byte_counts[segment_index] +=
        CountLabelBytes(text.MakeSample(range), model_setup.tokenizer, special_tokens,
                        /*starts_document=*/segment_index == 0);
  }
  return scores;
}

std::string ToJsonLines(const SegmentScores& scores) {
  std::string lines;
  for (size_t i = 0; i < scores.with_memory.sums.size(); ++i) {
    const double token_count = scores.with_memory.counts[i];
    const double loss = scores.with_memory.sums[i] / token_count;
    const double blank_loss = scores.with_blank_memory.sums[i] / token_count;
    nlohmann::ordered_json json = {{"segment", i + 1},
                                   {"tokens", std::llround(token_count)},
                                   {"loss", loss},
                                   {"blank_loss", blank_loss},
                                   {"difference", loss - blank_loss},
                                   {"bytes", std::llround(scores.byte_counts[i])}};
    if (!scores.conditions.empty()) json["conditions"] = scores.conditions;
    lines += FormatJsonLine(json);
  }
  return lines;
}

std::vector<Score> ListSegmentScores(const SegmentScores& scores) {
  std::vector<Score> listed;
  const auto append = [&](const std::string& field, const std::string& value,
                          double loss_per_byte) {
    if (!std::isfinite(loss_per_byte)) return;
    listed.push_back({.task = "text",
                      .metric = Metric::kBitsPerByte,
                      .group_field = field,
                      .group_value = value,
                      .value = loss_per_byte / std::numbers::ln2});
  };
  // With bytes in place of tokens, a mean is the loss per byte.
  const PositionLosses by_byte{scores.with_memory.sums, scores.byte_counts};
  append("", "", by_byte.mean());
  for (const LossGroup& group : GroupLosses(by_byte))
    append("segment", group.label, group.sum / group.token_count);
  append("memory", "blank",
         PositionLosses{scores.with_blank_memory.sums, scores.byte_counts}.mean());
  return listed;
}

std::string FormatTable(const SegmentScores& scores) {
  std::string table = std::format(
      "{}loss by segment in {}; a negative difference means that the memory helps\n"
      "{:>15} {:>11} {:>9} {:>9} {:>11}\n",
      FormatConditions(scores.conditions), FormatCount(scores.document_count, "document"),
      "segment", "tokens", "memory", "blank", "difference");
  const auto add_row = [&](std::string_view label, double token_count, double loss,
                           double blank_loss) {
    table += std::format("{:>15} {:>11.0f} {:>9.4f} {:>9.4f} {:>+11.4f}\n", label, token_count,
                         loss, blank_loss, loss - blank_loss);
  };
  for (const auto& [group, blank_group] :
       std::views::zip(GroupLosses(scores.with_memory), GroupLosses(scores.with_blank_memory)))
    add_row(group.label, group.token_count, group.sum / group.token_count,
            blank_group.sum / group.token_count);
  add_row("all", scores.with_memory.token_count(), scores.with_memory.mean(),
          scores.with_blank_memory.mean());
  return table;
}

}  // namespace baton
