#include "model/hooks/segment_context.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/logging.h"
#include "model/packed_batch.h"

namespace baton {

MemoryStatistics::MemoryStatistics(bool has_loss, std::span<const std::string> metric_names,
                                   int64_t batch_size, const at::TensorOptions& options)
    : has_loss_(has_loss),
      metric_names_(metric_names),
      batch_size_(batch_size),
      options_(options),
      columns_(GetSumColumn(std::ssize(metric_names))) {}

void MemoryStatistics::AddToColumn(int64_t column, const at::Tensor& values) {
  CHECK(values.dim() == 1 && values.size(0) == batch_size_)
      << "a memory's loss or metric has the shape " << values.sizes() << "; expected ["
      << batch_size_ << "], one value for each sample";
  at::Tensor& total = columns_[column];
  total = total.defined() ? total + values : values.to(options_.dtype());
}

void MemoryStatistics::AddLoss(const at::Tensor& losses) {
  CHECK(has_loss_) << "a memory calls AddLoss(), but its MemorySpec::has_loss is false";
  AddToColumn(kLossColumn, losses);
}

void MemoryStatistics::AddMetric(std::string_view name, const at::Tensor& values) {
  const int64_t metric_index = std::ranges::find(metric_names_, name) - metric_names_.begin();
  CHECK_LT(metric_index, std::ssize(metric_names_))
      << "the metric '" << name << "' is not in MemorySpec::metric_names";
  AddToColumn(GetSumColumn(metric_index), values.detach());
  AddToColumn(GetCountColumn(metric_index), at::ones({batch_size_}, options_));
}

at::Tensor MemoryStatistics::ToTensor() const {
  if (!has_loss_ && metric_names_.empty()) return {};
  const at::Tensor zeros = at::zeros({batch_size_}, options_);
  std::vector<at::Tensor> columns;
  columns.reserve(columns_.size());
  for (const at::Tensor& column : columns_) columns.push_back(column.defined() ? column : zeros);
  return at::stack(columns, 1);
}

at::Tensor SegmentContext::GetTokenIds() const {
  const at::Tensor ids = batch.PadBySample(batch.embedding_indices.unsqueeze(1)).squeeze(2);
  const at::Tensor row_counts = batch.all_queries.sequences.query_offsets.diff().unsqueeze(1);
  return ids.clamp_min(-1).masked_fill_(at::arange(ids.size(1), ids.options()) >= row_counts, -1);
}

const at::Tensor& SegmentContext::GetTokenOffsets() const { return batch.token_offsets; }

}  // namespace baton
