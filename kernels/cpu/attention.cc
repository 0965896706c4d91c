#include "kernels/cpu/attention.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <limits>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>
// Per-target headers must be included after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention_gemms.h"

HWY_BEFORE_NAMESPACE();
namespace baton::raw::HWY_NAMESPACE {
namespace {

// One thread's buffers and code for the forward pass; attention_blocks.h shows the tiling. It
// stores a block's scores for all keys and makes two passes over them, which is cheaper than the
// rescaling of an online softmax.
template <typename T>
class ForwardPass {
 public:
  ForwardPass(const AttentionForwardArgs& args, const TileLayout<T>& layout)
      : args_(args),
        layout_(layout),
        keys_(layout.max_key_count * layout.padded_word_count),
        values_(layout.key_operand_size()),
        queries_(layout.padded_word_count * kQueriesPerBlock),
        scores_(layout.max_key_count * kQueriesPerBlock),
        probabilities_(kKeysPerChunk / kElementsPerWord<T> * kQueriesPerBlock),
        out_(layout.key_sums_size()) {}

  // Computes the output of all query heads that share `kv_head`.
  void RunKvHead(const SequenceView<T>& sequence, int64_t kv_head) {
    PackRows(sequence.GetKvHead(args_.qkv.k, kv_head), sequence.padded_key_count(),
             keys_.GetPointer());
    layout_.PackKeyOperand(sequence.GetKvHead(args_.qkv.v, kv_head), sequence.padded_key_count(),
                           values_);
    for (int64_t head = kv_head * layout_.group_size; head < (kv_head + 1) * layout_.group_size;
         ++head) {
      sequence.ForEachQueryBlock([&](const QueryBlock& block)
                                     BATON_LAMBDA { RunBlock(sequence, head, block); });
    }
  }

 private:
  struct PanelState {
    Real max;  // The maximum unscaled score of each query.
    Real sum;  // The softmax denominator of each query.
    PanelSeeds seeds;
  };

  void RunBlock(const SequenceView<T>& sequence, int64_t head, const QueryBlock& block) {
    PanelState panels[kPanelsPerBlock];
    for (int64_t panel_index = 0; panel_index < block.panel_count; ++panel_index) {
      PackTransposed(sequence.GetQueryHead(args_.qkv.q, head), block.GetFirstQuery(panel_index),
                     queries_.GetPointer(panel_index * kLanes), kQueriesPerBlock);
      panels[panel_index].max = Broadcast(std::numeric_limits<float>::lowest());
      panels[panel_index].sum = Broadcast(0.0F);
      panels[panel_index].seeds = sequence.GetPanelSeeds(block.GetFirstQuery(panel_index), head);
    }
    // Pass 1: the masked scores and each query's maximum.
    sequence.ForEachKeyChunk(block, [&](const KeyChunk& chunk) BATON_LAMBDA {
      float* scores = scores_.GetPointer(chunk.first_key * kQueriesPerBlock);
      layout_.ComputeScores(block, chunk, keys_, queries_, scores);
      sequence.MaskScores(block, chunk, scores);
      for (int64_t panel_index = chunk.first_panel; panel_index < block.panel_count;
           ++panel_index) {
        Real max = panels[panel_index].max;
        const int64_t visible_count = sequence.CountVisibleKeys(block, chunk, panel_index);
        for (int64_t key = 0; key < visible_count; key += 2) {
          const float* pair = scores + key * kQueriesPerBlock + panel_index * kLanes;
          max = hn::Max(max, hn::Max(Load(pair), Load(pair + kQueriesPerBlock)));
        }
        panels[panel_index].max = max;
      }
    });
    // Pass 2: out_ = unnormalized probabilities @ values.
    sequence.ForEachKeyChunk(block, [&](const KeyChunk& chunk) BATON_LAMBDA {
      for (int64_t panel_index = chunk.first_panel; panel_index < block.panel_count;
           ++panel_index) {
        ExponentiateScores(chunk, sequence.CountVisibleKeys(block, chunk, panel_index), panel_index,
                           panels[panel_index]);
      }
      layout_.SumOverKeys(block, chunk, probabilities_, values_, out_);
    });
    layout_.FinishSumOverKeys(block, out_);

    // Divide by the softmax denominators, and store all queries except the padding.
    const HeadView<T> out = sequence.GetQueryHead(args_.out, head);
    for (int64_t panel_index = 0; panel_index < block.panel_count; ++panel_index) {
      float inverse_sums[kLanes];
      float log_sum_exps[kLanes];
      Store(Reciprocal(panels[panel_index].sum), inverse_sums);
      Store(panels[panel_index].max * Broadcast(layout_.scale) +
                hn::Log(RealTag(), panels[panel_index].sum),
            log_sum_exps);
      for (int64_t lane = std::max<int64_t>(-block.GetFirstQuery(panel_index), 0); lane < kLanes;
           ++lane) {
        const int64_t query = block.GetFirstQuery(panel_index) + lane;
        out.StoreRow(query, out_.GetPointer((query - block.first_query) * layout_.padded_head_dim),
                     inverse_sums[lane]);
        sequence.GetLogSumExps(head)[query] = log_sum_exps[lane];
      }
    }
  }

  // Stores dropout(exp(scale * (score - max))) in probabilities_, and adds the values before
  // dropout to panel.sum. Stores zero for the chunk's keys from `visible_count` on.
  void ExponentiateScores(const KeyChunk& chunk, int64_t visible_count, int64_t panel_index,
                          PanelState& panel) const {
    const DropoutArgs dropout = args_.dropout;
    const Real scale = Broadcast(layout_.scale);
    const Real shift = panel.max * scale;
    const float* scores =
        scores_.GetPointer(chunk.first_key * kQueriesPerBlock + panel_index * kLanes);
    float* probabilities = probabilities_.GetPointer(panel_index * kLanes);
    Real sum = panel.sum;
    for (int64_t key = chunk.first_key, end = key + visible_count; key < end; key += 2) {
      Real first = SoftmaxExp<T>(hn::MulSub(Load(scores), scale, shift));
      Real second = SoftmaxExp<T>(hn::MulSub(Load(scores + kQueriesPerBlock), scale, shift));
      sum += first + second;
      if (dropout.row_seeds != nullptr) {
        first *= GetDropoutFactor(dropout, panel.seeds.low, panel.seeds.high, BroadcastBits(key));
        second *=
            GetDropoutFactor(dropout, panel.seeds.low, panel.seeds.high, BroadcastBits(key + 1));
      }
      StoreRowPair<T>(first, second, probabilities, kQueriesPerBlock);
      scores += 2 * kQueriesPerBlock;
      probabilities += 2 / kElementsPerWord<T> * kQueriesPerBlock;
    }
    panel.sum = sum;
    for (int64_t key = visible_count; key < chunk.key_count; key += 2) {
      StoreRowPair<T>(Broadcast(0.0F), Broadcast(0.0F), probabilities, kQueriesPerBlock);
      probabilities += 2 / kElementsPerWord<T> * kQueriesPerBlock;
    }
  }

  const AttentionForwardArgs& args_;
  const TileLayout<T>& layout_;
  WordBuffer keys_;           // [keys, padded_word_count]
  WordBuffer values_;         // See PackKeyOperand().
  WordBuffer queries_;        // [padded_word_count, block queries]
  WordBuffer scores_;         // fp32 [keys, block queries]
  WordBuffer probabilities_;  // [chunk keys / kElementsPerWord, block queries]
  WordBuffer out_;            // fp32 [block queries, padded_head_dim]
};

// One thread's buffers and code for the backward pass. As in FlashAttention, it recomputes each
// chunk's probabilities P once, from the saved log-sum-exp. With D = dropout(P), per chunk:
//   dD  = dOut @ V^T
//   dS  = D * dD - P * dot(Out, dOut)     (the gradient of the scaled scores)
//   dV += D^T @ dOut
//   dK += scale * dS^T @ Q
//   dQ += scale * dS @ K
template <typename T>
class BackwardPass {
 public:
  BackwardPass(const AttentionBackwardArgs& args, const TileLayout<T>& layout)
      : args_(args),
        layout_(layout),
        keys_(layout.max_key_count * layout.padded_word_count),
        values_(layout.max_key_count * layout.padded_word_count),
        key_operand_(layout.key_operand_size()),
        key_grads_(layout.max_key_count * layout.padded_head_dim),
        value_grads_(layout.max_key_count * layout.padded_head_dim),
        queries_(layout.padded_word_count * kQueriesPerBlock),
        out_grads_(layout.padded_word_count * kQueriesPerBlock),
        out_(layout.padded_word_count * kLanes),
        query_pairs_(kQueriesPerBlock / kElementsPerWord<T> * layout.padded_head_dim),
        out_grad_pairs_(kQueriesPerBlock / kElementsPerWord<T> * layout.padded_head_dim),
        query_grads_(layout.key_sums_size()) {}

  void RunKvHead(const SequenceView<T>& sequence, int64_t kv_head) {
    const int64_t row_count = sequence.padded_key_count();
    const HeadView<T> k = sequence.GetKvHead(args_.forward.qkv.k, kv_head);
    PackRows(k, row_count, keys_.GetPointer());
    layout_.PackKeyOperand(k, row_count, key_operand_);
    PackRows(sequence.GetKvHead(args_.forward.qkv.v, kv_head), row_count, values_.GetPointer());
    std::fill_n(key_grads_.GetPointer(), row_count * layout_.padded_head_dim, 0.0F);
    std::fill_n(value_grads_.GetPointer(), row_count * layout_.padded_head_dim, 0.0F);
    for (int64_t head = kv_head * layout_.group_size; head < (kv_head + 1) * layout_.group_size;
         ++head) {
      sequence.ForEachQueryBlock([&](const QueryBlock& block)
                                     BATON_LAMBDA { RunBlock(sequence, head, block); });
    }
    const HeadView<T> k_grad = sequence.GetKvHead(args_.qkv_grad.k, kv_head);
    const HeadView<T> v_grad = sequence.GetKvHead(args_.qkv_grad.v, kv_head);
    for (int64_t key = 0; key < sequence.key_count(); ++key) {
      k_grad.StoreRow(key, key_grads_.GetPointer(key * layout_.padded_head_dim), layout_.scale);
      v_grad.StoreRow(key, value_grads_.GetPointer(key * layout_.padded_head_dim), 1);
    }
  }

 private:
  struct PanelState {
    Real log_sum_exp;
    Real mean_grad;  // sum(P * dP) over the keys, which equals dot(out, out_grad).
    PanelSeeds seeds;
  };

  // Packs one panel's queries and output gradients, and returns its per-query state.
  PanelState PackPanel(const SequenceView<T>& sequence, int64_t head, int64_t first_query,
                       int64_t panel_index) const {
    const AttentionForwardArgs& forward = args_.forward;
    float* out_grads = out_grads_.GetPointer(panel_index * kLanes);
    PackTransposed(sequence.GetQueryHead(forward.qkv.q, head), first_query,
                   queries_.GetPointer(panel_index * kLanes), kQueriesPerBlock);
    PackTransposed(sequence.GetQueryHead(args_.out_grad, head), first_query, out_grads,
                   kQueriesPerBlock);
    PackTransposed(sequence.GetQueryHead(forward.out, head), first_query, out_.GetPointer(),
                   kLanes);
    const int64_t padding_count = std::max<int64_t>(-first_query, 0);
    const Real log_sum_exps =
        Load(sequence.GetLogSumExps(head) + first_query + padding_count, kLanes - padding_count);
    PanelState panel = {hn::SlideUpLanes(RealTag(), log_sum_exps, padding_count), Broadcast(0.0F),
                        sequence.GetPanelSeeds(first_query, head)};
    for (int64_t word = 0; word < layout_.word_count; ++word) {
      panel.mean_grad =
          MultiplyAccumulate<T>(Load(out_.GetPointer(word * kLanes)),
                                Load(out_grads + word * kQueriesPerBlock), panel.mean_grad);
    }
    return panel;
  }

  void RunBlock(const SequenceView<T>& sequence, int64_t head, const QueryBlock& block) {
    PanelState panels[kPanelsPerBlock];
    for (int64_t panel_index = 0; panel_index < block.panel_count; ++panel_index) {
      panels[panel_index] =
          PackPanel(sequence, head, block.GetFirstQuery(panel_index), panel_index);
    }
    const int64_t row_count = block.panel_count * kLanes;
    PackRowPairs(sequence.GetQueryHead(args_.forward.qkv.q, head), block.first_query, row_count,
                 query_pairs_.GetPointer());
    PackRowPairs(sequence.GetQueryHead(args_.out_grad, head), block.first_query, row_count,
                 out_grad_pairs_.GetPointer());
    sequence.ForEachKeyChunk(block, [&](const KeyChunk& chunk) BATON_LAMBDA {
      layout_.ComputeScores(block, chunk, keys_, queries_, scores_.GetPointer());
      sequence.MaskScores(block, chunk, scores_.GetPointer());
      layout_.ComputeScores(block, chunk, values_, out_grads_, probability_grads_.GetPointer());
      for (int64_t panel_index = chunk.first_panel; panel_index < block.panel_count;
           ++panel_index) {
        ComputeScoreGrads(chunk, sequence.CountVisibleKeys(block, chunk, panel_index), panel_index,
                          panels[panel_index]);
      }
      layout_.SumOverQueries(block, chunk, probabilities_, out_grad_pairs_, value_grads_);
      layout_.SumOverQueries(block, chunk, score_grads_, query_pairs_, key_grads_);
      layout_.SumOverKeys(block, chunk, score_grad_pairs_, key_operand_, query_grads_);
    });
    layout_.FinishSumOverKeys(block, query_grads_);
    const HeadView<T> q_grad = sequence.GetQueryHead(args_.qkv_grad.q, head);
    for (int64_t row = std::max<int64_t>(-block.first_query, 0); row < row_count; ++row) {
      q_grad.StoreRow(block.first_query + row,
                      query_grads_.GetPointer(row * layout_.padded_head_dim), layout_.scale);
    }
  }

  // Computes D and dS from scores_ and probability_grads_ (dD). dS is stored in two layouts, for
  // SumOverQueries() and SumOverKeys(). Both are zero for the chunk's keys from `visible_count` on.
  void ComputeScoreGrads(const KeyChunk& chunk, int64_t visible_count, int64_t panel_index,
                         const PanelState panel) const {
    const DropoutArgs dropout = args_.forward.dropout;
    const Real scale = Broadcast(layout_.scale);
    const float* scores = scores_.GetPointer(panel_index * kLanes);
    const float* probability_grads = probability_grads_.GetPointer(panel_index * kLanes);
    float* probabilities = probabilities_.GetPointer(panel_index * kLanes / kElementsPerWord<T>);
    float* score_grads = score_grads_.GetPointer(panel_index * kLanes / kElementsPerWord<T>);
    float* score_grad_pairs = score_grad_pairs_.GetPointer(panel_index * kLanes);
    const auto process_key = [&, first = chunk.first_key](int64_t key) BATON_LAMBDA {
      const int64_t offset = key * kQueriesPerBlock;
      const Real probability =
          SoftmaxExp<T>(hn::MulSub(Load(scores + offset), scale, panel.log_sum_exp));
      Real after_dropout = probability;
      if (dropout.row_seeds != nullptr) {
        after_dropout *= GetDropoutFactor(dropout, panel.seeds.low, panel.seeds.high,
                                          BroadcastBits(first + key));
      }
      const Real grad = hn::MulSub(after_dropout, Load(probability_grads + offset),
                                   probability * panel.mean_grad);
      StoreWords<T>(after_dropout, probabilities + key * kWordsPerKey);
      StoreWords<T>(grad, score_grads + key * kWordsPerKey);
      return grad;
    };
    for (int64_t key = 0; key < visible_count; key += 2) {
      StoreRowPair<T>(process_key(key), process_key(key + 1), score_grad_pairs + key * kWordsPerKey,
                      kQueriesPerBlock);
    }
    const Real zero = Broadcast(0.0F);
    for (int64_t key = visible_count; key < chunk.key_count; key += 2) {
      for (const int64_t offset : {key * kWordsPerKey, (key + 1) * kWordsPerKey}) {
        StoreWords<T>(zero, probabilities + offset);
        StoreWords<T>(zero, score_grads + offset);
      }
      StoreRowPair<T>(zero, zero, score_grad_pairs + key * kWordsPerKey, kQueriesPerBlock);
    }
  }

  static constexpr int64_t kWordsPerKey = kQueriesPerBlock / kElementsPerWord<T>;
  static constexpr int64_t kChunkScoreCount = kKeysPerChunk * kQueriesPerBlock;

  const AttentionBackwardArgs& args_;
  const TileLayout<T>& layout_;
  // Buffers for one KV head.
  WordBuffer keys_, values_, key_operand_, key_grads_, value_grads_;
  // Buffers for one query block. The "pairs" buffers have the layout of PackRowPairs().
  WordBuffer queries_, out_grads_, out_, query_pairs_, out_grad_pairs_, query_grads_;
  // Buffers for one key chunk.
  WordBuffer scores_{kChunkScoreCount}, probability_grads_{kChunkScoreCount};
  WordBuffer probabilities_{kChunkScoreCount / kElementsPerWord<T>},
      score_grads_{kChunkScoreCount / kElementsPerWord<T>};
  WordBuffer score_grad_pairs_{kChunkScoreCount / kElementsPerWord<T>};
};

// Runs Pass<T>::RunKvHead() for every (sequence, KV head) pair, in parallel.
template <template <typename> class Pass, typename T, typename Args>
void RunAllKvHeads(const Args& args, const AttentionForwardArgs& forward,
                   const MatrixUnit* matrix_unit) {
  const TileLayout<T> layout(forward, matrix_unit);
  const int64_t task_count = forward.sequence_count * forward.kv_head_count;
  std::vector<Pass<T>> passes;
  passes.reserve(omp_get_max_threads());
  for (int thread = 0; thread < omp_get_max_threads(); ++thread) passes.emplace_back(args, layout);
  // The matrix unit allocates memory, and an exception cannot propagate out of a parallel region.
  std::exception_ptr error;
#pragma omp parallel if (task_count > 1)
  {
#pragma omp for schedule(guided) nowait
    for (int64_t task = 0; task < task_count; ++task) {
      try {
        const SequenceView<T> sequence(forward, task / forward.kv_head_count,
                                       layout.uses_matrix_unit());
        passes[omp_get_thread_num()].RunKvHead(sequence, task % forward.kv_head_count);
      } catch (...) {
#pragma omp critical
        error = std::current_exception();
      }
    }
    if (layout.uses_matrix_unit()) matrix_unit->release_tiles();
  }
  if (error) std::rethrow_exception(error);
}

void RunAttentionForward(const AttentionForwardArgs& args, const MatrixUnit* matrix_unit) {
  DispatchDataType(args.type, [&]<typename T>(T) BATON_LAMBDA {
    RunAllKvHeads<ForwardPass, T>(args, args, matrix_unit);
  });
}

void RunAttentionBackward(const AttentionBackwardArgs& args, const MatrixUnit* matrix_unit) {
  DispatchDataType(args.forward.type, [&]<typename T>(T) BATON_LAMBDA {
    RunAllKvHeads<BackwardPass, T>(args, args.forward, matrix_unit);
  });
}

}  // namespace
}  // namespace baton::raw::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::raw {
namespace {

// A process-wide setting, like the thread count.
constinit std::atomic<const MatrixUnit*> installed_matrix_unit = nullptr;

}  // namespace

void SetAttentionMatrixUnit(const MatrixUnit* matrix_unit) { installed_matrix_unit = matrix_unit; }

HWY_EXPORT(RunAttentionForward);
HWY_EXPORT(RunAttentionBackward);

void RunKernel(const CpuContext&, const AttentionForwardArgs& args) {
  HWY_DYNAMIC_DISPATCH(RunAttentionForward)(args, installed_matrix_unit);
}
void RunKernel(const CpuContext&, const AttentionBackwardArgs& args) {
  HWY_DYNAMIC_DISPATCH(RunAttentionBackward)(args, installed_matrix_unit);
}

}  // namespace baton::raw
#endif
