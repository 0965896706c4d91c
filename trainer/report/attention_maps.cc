#include "trainer/report/attention_maps.h"

#include <format>

#include "trainer/eval/evaluator.h"
#include "trainer/report/plot.h"

namespace baton {
namespace {

constexpr int64_t kMaxHeatmapColumns = 600;
constexpr int64_t kMaxHeatmapRows = 32;

// Returns the indices of the prefix rows that hold memory. A memory with fused layer hooks reads
// its state there, so its prefix, such as ARMT's, is only an attention sink.
std::vector<int64_t> ListMemoryPrefixRows(const MemoryList& memories) {
  std::vector<int64_t> rows;
  for (int64_t row = 0; const MemoryList::Entry& entry : memories.entries()) {
    const MemorySpec& spec = entry.memory->spec();
    for (int64_t i = 0; i < spec.token_counts.prefix; ++i, ++row) {
      if (!spec.has_fused_layer_hooks) rows.push_back(row);
    }
  }
  return rows;
}

// Plots `weights` [layers, memory tokens, text tokens] with one column per text token: one row per
// layer, averaged over memory tokens, and then one per memory token, averaged over layers. With
// `ends_with_cache`, the last memory token stands for the cache.
Figure MakeAttentionFigure(const char* action, const char* description, const Tokenizer& tokenizer,
                           const Sample& sample, const SegmentAttention& attention,
                           at::Tensor weights, bool ends_with_cache) {
  const Segment::Chunk& chunk = attention.segment.chunks[0];
  const int64_t first_token = std::max<int64_t>(chunk.token_count - kMaxHeatmapColumns, 0);
  weights = weights.slice(2, first_token).to(at::kDouble);
  Plot plot(PlotKind::kHeatMap, {{PlotRole::kY, "mean of", PlotScale::kCategory},
                                 {PlotRole::kX, "token of the segment", PlotScale::kCategory},
                                 {PlotRole::kXLabel, "text"},
                                 {PlotRole::kXHighlight, "in a fact"},
                                 {PlotRole::kDetail, "attention"},
                                 {PlotRole::kHeat, "attention relative to the row's maximum"}});
  const auto add_rows = [&](const char* name, const at::Tensor& matrix, bool has_cache_row) {
    for (int64_t row = 0; row < std::min(matrix.size(0), kMaxHeatmapRows); ++row) {
      const at::Tensor row_tensor = matrix[row].contiguous();
      const std::span values(row_tensor.const_data_ptr<double>(), row_tensor.numel());
      const double row_max = std::ranges::max(values);
      const bool is_cache = has_cache_row && row + 1 == matrix.size(0);
      for (int64_t token_index = first_token; const double value : values) {
        const int64_t offset = chunk.token_offset + token_index;
        const bool is_fact = std::ranges::any_of(sample.fact_ranges(), [&](const auto& fact) {
          return offset >= fact.begin && offset < fact.end;
        });
        plot.AddRow({is_cache ? "the cache" : std::format("{} {}", name, row + 1), token_index + 1,
                     std::string(tokenizer.GetTokenBytes(attention.segment.tokens[token_index])),
                     int{is_fact}, value, row_max > 0 ? value / row_max : 0.0});
        ++token_index;
      }
    }
  };
  add_rows("layer", weights.mean(1), /*has_cache_row=*/false);
  add_rows("memory token", weights.mean(0), ends_with_cache);
  Figure figure = std::move(plot).ToFigure(
      std::format("{} in segment {}: {}", action, attention.segment_number, description),
      "The mean over heads, and over layers or memory tokens. The tokens of facts are in orange.");
  figure.name = std::format("attention {}", action);
  return figure;
}

}  // namespace

void AddAttentionMaps(const TrainedModel& trained, const Sample& sample, const MemoryTrace& trace,
                      std::vector<ReportBlock>& blocks) {
  if (!trace.reason_for_no_attention.empty()) {
    blocks.emplace_back(
        Paragraph{std::format("{}, so there are no maps.", trace.reason_for_no_attention)});
    return;
  }
  const Model& model = trained.model();
  const Tokenizer& tokenizer = trained.model_setup().tokenizer;
  const MemoryTokenCounts& token_counts = model.memory_spec().token_counts;
  const int64_t first_memory_row =
      model.spec().backbone.segment_framing() == SegmentFraming::kClsSep ? 1 : 0;
  const int64_t first_text_row = token_counts.prefix + 2 * first_memory_row;

  if (const SegmentAttention& write = trace.write_attention;
      token_counts.suffix > 0 && !write.layers.empty()) {
    // Select [layers, memory rows that are written, text keys].
    const int64_t text_count = write.segment.chunks[0].token_count;
    const int64_t first_write_row =
        first_memory_row > 0 ? first_memory_row : first_text_row + text_count;
    const at::Tensor weights = at::stack(write.layers);
    blocks.emplace_back(MakeAttentionFigure(
        "Writing", "what the memory attends to", tokenizer, sample, write,
        weights.narrow(1, first_write_row, token_counts.suffix)
            .narrow(2, weights.size(2) - weights.size(1) + first_text_row, text_count),
        /*ends_with_cache=*/false));
  } else if (token_counts.suffix > 0) {
    blocks.emplace_back(Paragraph{
        "The deciding fact ends in the last segment, which writes no memory, so there is no map "
        "of writes. Choose another sample with --index."});
  }

  const SegmentAttention& read = trace.read_attention;
  const at::Tensor weights = at::stack(read.layers);
  const int64_t cached_key_count = weights.size(2) - weights.size(1);
  const at::Tensor text_weights =
      weights.narrow(1, first_text_row, read.segment.chunks[0].token_count);
  // [layers, text rows, memory keys], and one more column with the sum over all cached keys,
  // including a sink.
  at::Tensor read_weights =
      text_weights.index_select(2, at::tensor(ListMemoryPrefixRows(model.memories()), at::kLong) +
                                       cached_key_count + first_memory_row);
  if (cached_key_count > 0)
    read_weights = at::cat(
        {read_weights, text_weights.narrow(2, 0, cached_key_count).sum(2, /*keepdim=*/true)}, 2);
  if (read_weights.size(2) == 0) {
    blocks.emplace_back(
        Paragraph{"This model reads no memory through attention, so there is no map of reads."});
    return;
  }
  blocks.emplace_back(MakeAttentionFigure("Reading", "how much each token attends to the memory",
                                          tokenizer, sample, read, read_weights.transpose(1, 2),
                                          /*ends_with_cache=*/cached_key_count > 0));
}

}  // namespace baton
