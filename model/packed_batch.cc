#include "model/packed_batch.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "base/random.h"

namespace baton {
namespace {

using Indices = std::vector<int64_t>;

// Collects index lists in one host buffer, so that one copy moves them all to the device.
class IndexBuffer {
 public:
  // CopyToDevice() will make `destination` a view of `values`.
  void AddTensor(at::Tensor& destination, const Indices& values) {
    views_.push_back({&destination, std::ssize(words_), std::ssize(values), at::kLong});
    words_.insert(words_.end(), values.begin(), values.end());
  }

  void AddTensor(at::Tensor& destination, const std::vector<int32_t>& values) {
    const int64_t word_offset = std::ssize(words_);
    views_.push_back({&destination, 2 * word_offset, std::ssize(values), at::kInt});
    words_.resize(word_offset + (values.size() + 1) / 2);
    std::memcpy(&words_[word_offset], values.data(), values.size() * sizeof(int32_t));
  }

  int64_t word_count() const { return std::ssize(words_); }

  // Returns the device buffer, and assigns each destination its view of it.
  at::Tensor CopyToDevice(at::Device device) const {
    const at::Tensor host = at::empty({std::ssize(words_)},
                                      at::TensorOptions(at::kLong).pinned_memory(device.is_cuda()));
    std::ranges::copy(words_, host.data_ptr<int64_t>());
    at::Tensor as_int64 = host.to(device, at::kLong, /*non_blocking=*/true);
    const at::Tensor as_int32 = as_int64.view(at::kInt);
    for (const View& view : views_) {
      *view.destination =
          (view.dtype == at::kInt ? as_int32 : as_int64).narrow(0, view.offset, view.size);
    }
    return as_int64;
  }

 private:
  struct View {
    at::Tensor* destination;
    int64_t offset;  // In elements of `dtype`.
    int64_t size;
    at::ScalarType dtype;
  };
  std::vector<View> views_;
  Indices words_;
};

// Appends first, first + step, ... (`count` values).
void AppendRange(Indices& indices, int64_t first, int64_t count, int64_t step = 1) {
  for (int64_t i = 0; i < count; ++i) indices.push_back(first + i * step);
}

// The host form of a PackedSequences.
class SequencesBuilder {
 public:
  void AddSequence(int64_t query_count, int64_t key_count) {
    query_offsets_.push_back(static_cast<int32_t>(query_offsets_.back() + query_count));
    key_offsets_.push_back(static_cast<int32_t>(key_offsets_.back() + key_count));
    max_query_count_ = std::max(max_query_count_, query_count);
    max_key_count_ = std::max(max_key_count_, key_count);
  }

  int64_t total_key_count() const { return key_offsets_.back(); }

  void AddToBuffer(IndexBuffer& buffer, AttentionMask mask, PackedSequences& sequences) const {
    sequences = {.max_query_count = max_query_count_,
                 .max_key_count = max_key_count_,
                 .is_causal = mask == AttentionMask::kCausal};
    buffer.AddTensor(sequences.query_offsets, query_offsets_);
    buffer.AddTensor(sequences.key_offsets, key_offsets_);
  }

 private:
  std::vector<int32_t> query_offsets_{0}, key_offsets_{0};
  int64_t max_query_count_ = 0, max_key_count_ = 0;
};

// The rows [first, first + count) among one sample's attention keys.
struct KeyRange {
  int64_t first = 0;
  int64_t count = 0;
};

// A prefix or suffix. It attends to the sample's keys from first_key up to its own end.
struct MemoryBlock {
  KeyRange rows;
  int64_t first_key = 0;
};

// The host form of a MemoryBlockKeys.
class MemoryBlockKeysBuilder {
 public:
  // `window` is as in LayerSpec.
  explicit MemoryBlockKeysBuilder(int64_t window) : window_(window) {}

  // `key_offset` is the index of the first key of the block's sample.
  void AddBlock(int64_t key_offset, const MemoryBlock& block) {
    const int64_t end = block.rows.first + block.rows.count;
    int64_t key_count = end - block.first_key;
    if (window_ > 0) key_count = std::clamp(window_, block.rows.count, key_count);
    AppendRange(indices_, key_offset + end - key_count, key_count);
    sequences_.AddSequence(block.rows.count, key_count);
  }

  void AddToBuffer(IndexBuffer& buffer, AttentionMask mask, MemoryBlockKeys& keys) const {
    buffer.AddTensor(keys.indices, indices_);
    sequences_.AddToBuffer(buffer, mask, keys.sequences);
  }

 private:
  int64_t window_;
  Indices indices_;
  SequencesBuilder sequences_;
};

// The host form of a PackedQueries.
class QueriesBuilder {
 public:
  QueriesBuilder(const Architecture& architecture, const MemoryTokenCounts& token_counts)
      : mask_(architecture.attention_mask()),
        block_mask_(token_counts.is_bidirectional ? AttentionMask::kBidirectional
                                                  : AttentionMask::kCausal) {
    if (token_counts.is_bidirectional && !architecture.sliding_layers.empty())
      windowed_keys_.emplace(architecture.sliding_layer_spec.window);
  }

  // Adds a sample with `key_count` attention keys, of which the first `unpositioned_count` shift no
  // query's position. Each of `memory_blocks` lies either within `queries`, or before them and is
  // then skipped.
  void AddSample(uint64_t dropout_seed, KeyRange queries, int64_t key_count,
                 int64_t unpositioned_count, const std::vector<MemoryBlock>& memory_blocks) {
    for (const MemoryBlock& block : memory_blocks) {
      const auto [first, count] = block.rows;
      if (count == 0 || first < queries.first) continue;
      AppendRange(memory_query_indices_, std::ssize(positions_) + first - queries.first, count);
      memory_keys_.AddBlock(sequences_.total_key_count(), block);
      if (windowed_keys_) windowed_keys_->AddBlock(sequences_.total_key_count(), block);
    }
    for (int64_t i = 0; i < queries.count; ++i) {
      const int64_t position = queries.first - unpositioned_count + i;
      positions_.push_back(position);
      dropout_seeds_.push_back(static_cast<int64_t>(DeriveSeed(dropout_seed, position)));
    }
    sequences_.AddSequence(queries.count, key_count);
  }

  void AddToBuffer(IndexBuffer& buffer, PackedQueries& queries) const {
    buffer.AddTensor(queries.positions, positions_);
    buffer.AddTensor(queries.dropout_seeds, dropout_seeds_);
    sequences_.AddToBuffer(buffer, mask_, queries.sequences);
    if (memory_query_indices_.empty()) return;
    buffer.AddTensor(queries.memory_query_indices, memory_query_indices_);
    memory_keys_.AddToBuffer(buffer, block_mask_, queries.memory_keys);
    if (windowed_keys_) windowed_keys_->AddToBuffer(buffer, block_mask_, queries.windowed_keys);
  }

 private:
  AttentionMask mask_, block_mask_;
  Indices positions_, dropout_seeds_, memory_query_indices_;
  SequencesBuilder sequences_;
  MemoryBlockKeysBuilder memory_keys_{/*window=*/0};
  std::optional<MemoryBlockKeysBuilder> windowed_keys_;
};

bool HasSepAfterPrefix(const MemoryTokenCounts& token_counts, const Architecture& architecture) {
  return architecture.segment_framing() == SegmentFraming::kClsSep &&
         (token_counts.prefix > 0 || architecture.separates_empty_memory);
}

// Zero once the KV cache holds the sample's context rows, after the first decoding step.
int64_t CountContextRows(const Segment::Chunk& chunk, const MemoryTokenCounts& token_counts) {
  return chunk.cached_row_count > 0 ? 0 : std::min(token_counts.context, chunk.token_offset);
}

// Returns PackedBatch::kv_indices. For two samples it reorders the attention keys
//
//   from  [cache 0 | cache 1 | context 0 | context 1 | rows 0 | rows 1]
//   to    [cache 0 | context 0 | rows 0 | cache 1 | context 1 | rows 1].
//
// `row_offsets` has each sample's first packed row, and then the total row count.
Indices MakeKvIndices(const Segment& segment, const MemoryTokenCounts& token_counts,
                      const Indices& row_offsets, int64_t total_context_row_count) {
  Indices kv_indices;
  int64_t context_offset = segment.cache_row_count;
  for (size_t i = 0; i < segment.chunks.size(); ++i) {
    const Segment::Chunk& chunk = segment.chunks[i];
    const int64_t context_row_count = CountContextRows(chunk, token_counts);
    AppendRange(kv_indices, chunk.cache_offset, chunk.cached_row_count);
    AppendRange(kv_indices, context_offset, context_row_count);
    AppendRange(kv_indices, segment.cache_row_count + total_context_row_count + row_offsets[i],
                row_offsets[i + 1] - row_offsets[i]);
    context_offset += context_row_count;
  }
  return kv_indices;
}

void AddPaddingIndices(const Indices& row_offsets, int64_t max_row_count, IndexBuffer& buffer,
                       PackedBatch& batch) {
  Indices pad_indices, unpad_indices;
  for (int64_t i = 0; i < batch.batch_size; ++i) {
    const int64_t row_count = row_offsets[i + 1] - row_offsets[i];
    AppendRange(pad_indices, row_offsets[i], row_count);
    pad_indices.resize((i + 1) * max_row_count, row_offsets[i]);
    AppendRange(unpad_indices, i * max_row_count, row_count);
  }
  buffer.AddTensor(batch.pad_indices, pad_indices);
  buffer.AddTensor(batch.unpad_indices, unpad_indices);
}

void AddLabels(const Segment& segment, IndexBuffer& buffer, PackedBatch& batch) {
  Indices labels, labeled_indices;
  for (int64_t row = 0; row < std::ssize(segment.labels); ++row) {
    if (segment.labels[row] == kNoLabel) continue;
    labels.push_back(segment.labels[row]);
    labeled_indices.push_back(row);
  }
  buffer.AddTensor(batch.labels, labels);
  buffer.AddTensor(batch.labeled_indices, labeled_indices);
}

// Calls `visit` on each member of `batch` that is a view of its buffer, or undefined.
template <typename Batch, typename Visitor>
void VisitViews(Batch& batch, const Visitor& visit) {
  for (auto* view :
       {&batch.embedding_indices, &batch.token_offsets, &batch.output_row_indices,
        &batch.scored_indices, &batch.suffix_indices, &batch.context_indices,
        &batch.context_positions, &batch.kv_indices, &batch.pad_indices, &batch.unpad_indices}) {
    visit(*view);
  }
  for (auto* queries : {&batch.all_queries, &batch.output_queries}) {
    for (auto* view :
         {&queries->positions, &queries->dropout_seeds, &queries->sequences.query_offsets,
          &queries->sequences.key_offsets, &queries->memory_query_indices}) {
      visit(*view);
    }
    for (auto* keys : {&queries->memory_keys, &queries->windowed_keys}) {
      for (auto* view :
           {&keys->indices, &keys->sequences.query_offsets, &keys->sequences.key_offsets}) {
        visit(*view);
      }
    }
  }
}

}  // namespace

int64_t CountExtraRows(const MemoryTokenCounts& token_counts, const Architecture& architecture) {
  if (architecture.segment_framing() == SegmentFraming::kClsSep) {
    return token_counts.prefix + (HasSepAfterPrefix(token_counts, architecture) ? 3 : 2);
  }
  return token_counts.prefix + token_counts.suffix + token_counts.context;
}

int64_t CountExtraPositions(const MemoryTokenCounts& token_counts,
                            const Architecture& architecture) {
  return CountExtraRows(token_counts, architecture) -
         (token_counts.is_context_window ? token_counts.context : 0);
}

// One sample's attention keys in a decoder:
//
//   0                  first_row                                key_count
//   | cache | context  | prefix | text       : scored | suffix  |
//                      |<------------- all_queries ------------>|
//                                            |<-output_queries->|
//
// With kClsSep the output queries are at the start instead: CLS if it is scored, then the prefix.
PackedBatch PackSegment(const Segment& segment, const MemoryTokenCounts& token_counts,
                        const Architecture& architecture, int64_t max_row_count,
                        at::Device device) {
  PackedBatch batch{.batch_size = std::ssize(segment.chunks),
                    .new_sample_count = segment.new_sample_count,
                    .writes_memory = segment.writes_memory};
  const bool has_cls_sep = architecture.segment_framing() == SegmentFraming::kClsSep;
  const bool has_window = token_counts.is_context_window && token_counts.context > 0 &&
                          std::ranges::any_of(segment.chunks, &Segment::Chunk::token_offset);
  const bool has_memory_blocks =
      has_window ||
      (token_counts.is_bidirectional && architecture.attention_mask() == AttentionMask::kCausal);
  const int64_t suffix_row_count = segment.writes_memory ? token_counts.suffix : 0;
  Indices embedding_indices, output_row_indices, scored_indices, suffix_indices;
  Indices row_offsets, token_offsets, context_indices, context_positions;
  QueriesBuilder all_queries(architecture, token_counts),
      output_queries(architecture, token_counts);
  auto next_token = segment.tokens.begin();
  for (int64_t i = 0; i < batch.batch_size; ++i) {
    const Segment::Chunk& chunk = segment.chunks[i];
    const int64_t row_offset = std::ssize(embedding_indices);
    row_offsets.push_back(row_offset);
    token_offsets.push_back(chunk.token_offset);

    // The valid context rows are the last ones of the sample.
    const int64_t context_row_count = CountContextRows(chunk, token_counts);
    AppendRange(context_indices, (i + 1) * token_counts.context - context_row_count,
                context_row_count);
    AppendRange(context_positions, has_window ? token_counts.prefix : 0, context_row_count);

    // The packed rows. After the first decoding step, the prefix is in the KV cache.
    const int64_t prefix_row_count = chunk.cached_row_count == 0 ? token_counts.prefix : 0;
    if (has_cls_sep) embedding_indices.push_back(architecture.cls_id);
    AppendRange(embedding_indices, -1 - i * token_counts.prefix, prefix_row_count, -1);
    if (HasSepAfterPrefix(token_counts, architecture)) {
      embedding_indices.push_back(architecture.sep_id);
    }
    embedding_indices.insert(embedding_indices.end(), next_token, next_token + chunk.token_count);
    next_token += chunk.token_count;
    if (has_cls_sep) {
      embedding_indices.push_back(architecture.sep_id);
    } else {
      const int64_t suffix_offset = batch.batch_size * token_counts.prefix + i * suffix_row_count;
      AppendRange(embedding_indices, -1 - suffix_offset, suffix_row_count, -1);
    }

    // The queries, as in the diagram above.
    const int64_t first_row = chunk.cached_row_count + context_row_count;
    const int64_t row_count = std::ssize(embedding_indices) - row_offset;
    const int64_t key_count = first_row + row_count;
    const int64_t output_count = chunk.scored_count + suffix_row_count;
    const KeyRange outputs{has_cls_sep ? 1 - chunk.scored_count : key_count - output_count,
                           output_count};
    std::vector<MemoryBlock> memory_blocks;
    if (has_memory_blocks) {
      memory_blocks = {{{first_row, prefix_row_count}, has_window ? first_row : 0},
                       {{key_count - suffix_row_count, suffix_row_count}}};
    }
    const int64_t window_row_count =
        has_window ? std::min(token_counts.context, chunk.token_offset) : 0;
    all_queries.AddSample(chunk.dropout_seed, {first_row, row_count}, key_count, window_row_count,
                          memory_blocks);
    output_queries.AddSample(chunk.dropout_seed, outputs, key_count, window_row_count,
                             memory_blocks);

    const int64_t output_offset = std::ssize(output_row_indices);
    AppendRange(scored_indices, output_offset, chunk.scored_count);
    AppendRange(suffix_indices, output_offset + chunk.scored_count, suffix_row_count);
    AppendRange(output_row_indices, row_offset + outputs.first - first_row, output_count);
    batch.batch_dropout_seed = DeriveSeed(batch.batch_dropout_seed, chunk.dropout_seed);
  }
  row_offsets.push_back(std::ssize(embedding_indices));

  IndexBuffer buffer;
  buffer.AddTensor(batch.embedding_indices, embedding_indices);
  buffer.AddTensor(batch.token_offsets, token_offsets);
  all_queries.AddToBuffer(buffer, batch.all_queries);
  buffer.AddTensor(batch.output_row_indices, output_row_indices);
  output_queries.AddToBuffer(buffer, batch.output_queries);
  buffer.AddTensor(batch.scored_indices, scored_indices);
  buffer.AddTensor(batch.suffix_indices, suffix_indices);
  if (!context_indices.empty()) {
    buffer.AddTensor(batch.context_indices, context_indices);
    buffer.AddTensor(batch.context_positions, context_positions);
  }
  if (segment.cache_row_count > 0 || !context_indices.empty()) {
    const int64_t context_row_count = std::ssize(context_indices);
    const Indices kv_indices = MakeKvIndices(segment, token_counts, row_offsets, context_row_count);
    const int64_t kv_row_count = segment.cache_row_count + context_row_count + row_offsets.back();
    if (batch.batch_size > 1 || std::ssize(kv_indices) != kv_row_count) {
      buffer.AddTensor(batch.kv_indices, kv_indices);
    }
  }
  if (has_window) {
    // With the prefix between the context and the text, a sliding window always includes it.
    batch.all_queries.text_window = batch.output_queries.text_window =
        token_counts.context + token_counts.prefix + 1;
  }
  if (segment.is_bucketed) {
    // A decoder's segment that writes the memory has equal samples, so its maxima are constant.
    const bool has_unequal_samples = !segment.writes_memory || has_cls_sep;
    for (PackedQueries* queries : {&batch.all_queries, &batch.output_queries}) {
      if (has_unequal_samples) queries->sequences.max_key_count = max_row_count;
    }
    if (has_unequal_samples) batch.all_queries.sequences.max_query_count = max_row_count;
    batch.output_queries.sequences.max_query_count =
        std::min(std::ssize(output_row_indices), batch.output_queries.sequences.max_key_count);
  }
  const int64_t padded_row_count = batch.all_queries.sequences.max_query_count;
  if (padded_row_count * batch.batch_size != row_offsets.back()) {
    AddPaddingIndices(row_offsets, padded_row_count, buffer, batch);
  }
  batch.all_queries.sequences.is_uniform = row_offsets.back() == batch.batch_size * max_row_count;
  const int64_t forward_word_count = buffer.word_count();
  AddLabels(segment, buffer, batch);
  batch.buffer = buffer.CopyToDevice(device).narrow(0, 0, forward_word_count);
  return batch;
}

std::vector<int64_t> PackedBatch::GetShape() const {
  std::vector<int64_t> shape = {batch_size, new_sample_count, writes_memory};
  VisitViews(*this,
             [&](const at::Tensor& view) { shape.push_back(view.defined() ? view.size(0) : -1); });
  for (const PackedQueries* queries : {&all_queries, &output_queries}) {
    for (const PackedSequences* sequences : {&queries->sequences, &queries->memory_keys.sequences,
                                             &queries->windowed_keys.sequences}) {
      shape.insert(shape.end(), {sequences->max_query_count, sequences->max_key_count});
    }
  }
  return shape;
}

PackedBatch PackedBatch::Rebind(const at::Tensor& new_buffer) const {
  PackedBatch batch = *this;
  batch.buffer = new_buffer;
  batch.labels = batch.labeled_indices = at::Tensor();
  VisitViews(batch, [&](at::Tensor& view) {
    if (!view.defined()) return;
    view = new_buffer.view(view.scalar_type()).narrow(0, view.storage_offset(), view.size(0));
  });
  return batch;
}

at::Tensor PackedBatch::PadBySample(const at::Tensor& x) const {
  return (pad_indices.defined() ? x.index_select(0, pad_indices) : x)
      .view({batch_size, -1, x.size(1)});
}

at::Tensor PackedBatch::Unpad(const at::Tensor& padded) const {
  const at::Tensor x = padded.flatten(0, 1);
  return unpad_indices.defined() ? x.index_select(0, unpad_indices) : x;
}

at::Tensor SelectRows(const at::Tensor& x, const at::Tensor& indices) {
  return indices.size(0) == x.size(0) ? x : x.index_select(0, indices);
}

}  // namespace baton
