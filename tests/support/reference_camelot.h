// A reference implementation of CAMELoT: one token and one slot at a time.
#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>
#include <vector>

#include "model/memory_options.h"

namespace baton::test {

// A slot is a row of [key, value, count, age].
class ReferenceBank {
 public:
  explicit ReferenceBank(at::Tensor slots)
      : slots_(std::move(slots)), head_dim_(slots_.size(1) / 2 - 1) {}

  // Returns the highest cosine similarity and its slot, which is -1 if all slots are empty.
  std::pair<double, int64_t> FindBestMatch(const at::Tensor& key) const {
    const at::Tensor similarities = at::cosine_similarity(slots_.slice(1, 0, head_dim_), key, 1);
    std::pair<double, int64_t> best{-INFINITY, -1};
    for (int64_t slot = 0; slot < slots_.size(0); ++slot) {
      const auto similarity = similarities[slot].item<double>();
      if (GetCount(slot) > 0 && similarity > best.first) best = {similarity, slot};
    }
    return best;
  }

  at::Tensor GetKeyValue(int64_t slot) const { return slots_[slot].slice(0, 0, -2); }
  // Empty slots have the maximum age. Ties go to the lowest index.
  int64_t FindOldestSlot() const { return slots_.select(1, -1).argmax().item<int64_t>(); }
  double& GetCount(int64_t slot) const { return slots_.accessor<double, 2>()[slot][2 * head_dim_]; }

  void AddToSlot(int64_t slot, const at::Tensor& pair) const {
    GetKeyValue(slot).copy_((GetKeyValue(slot) * GetCount(slot) + pair) / (GetCount(slot) + 1));
    GetCount(slot) += 1;
    slots_.select(1, -1).add_(1)[slot].zero_();
  }

 private:
  at::Tensor slots_;
  int64_t head_dim_;
};

// Reads and then writes the `keys` and `values` of one segment, [kv_head_count, row_count,
// head_dim]. Returns the retrieved keys and values. In the first segment, `slots` and the results
// are undefined.
inline std::pair<at::Tensor, at::Tensor> RunReferenceCamelot(const at::Tensor& keys,
                                                             const at::Tensor& values,
                                                             const MemoryOptions& options,
                                                             at::Tensor& slots) {
  const bool is_first_segment = !slots.defined();
  const at::Tensor pairs = at::cat({keys, values}, 2);
  if (is_first_segment)
    slots = at::zeros({keys.size(0), *options.slot_count, pairs.size(2) + 2}, at::kDouble);
  const at::Tensor retrieved = at::zeros_like(pairs);
  for (int64_t head = 0; head < keys.size(0); ++head) {
    const ReferenceBank bank(slots[head]);
    std::vector<std::pair<double, int64_t>> matches;
    for (int64_t row = 0; row < keys.size(1); ++row) {
      matches.push_back(bank.FindBestMatch(keys[head][row]));
      if (!is_first_segment) retrieved[head][row].copy_(bank.GetKeyValue(matches.back().second));
    }
    std::set<int64_t> replaced;
    for (int64_t row = 0; auto [similarity, slot] : matches) {
      if (similarity <= *options.similarity_threshold || replaced.contains(slot)) {
        slot = bank.FindOldestSlot();
        bank.GetCount(slot) = 0;
        replaced.insert(slot);
      }
      bank.AddToSlot(slot, pairs[head][row++]);
    }
  }
  if (is_first_segment) return {};
  return {retrieved.slice(2, 0, keys.size(2)), retrieved.slice(2, keys.size(2))};
}

// Returns `keys`, [kv_head_count, row_count, head_dim], with the mean of the rows within 32 of each
// replaced by that of the first row.
inline at::Tensor MoveReferenceKeysToStart(const at::Tensor& keys) {
  const auto compute_mean = [&](int64_t row) {
    return keys.slice(1, std::max<int64_t>(row - 32, 0), row + 33).mean(1);
  };
  std::vector<at::Tensor> rows(keys.size(1));
  for (int64_t row = 0; row < keys.size(1); ++row)
    rows[row] = keys.select(1, row) - compute_mean(row) + compute_mean(0);
  return at::stack(rows, 1);
}

// Returns the scaled scores of `queries`, [head_count, row_count, head_dim], for all `slots`, which
// are repeated for each head. Empty slots, and all but the best of each query, get -infinity.
inline at::Tensor ScoreReferenceSlots(const at::Tensor& queries, const at::Tensor& slots,
                                      const MemoryOptions& options) {
  const int64_t head_dim = queries.size(2);
  const at::Tensor scores = (queries.matmul(slots.slice(2, 0, head_dim).mT()) / std::sqrt(head_dim))
                                .masked_fill(slots.select(2, -2).unsqueeze(1) == 0, -INFINITY);
  const at::Tensor ranks = (scores.unsqueeze(2) > scores.unsqueeze(3)).sum(3);
  const double penalty =
      options.values.contains("penalty") ? options.GetValue<double>("penalty") : 0;
  return scores.masked_fill(ranks >= options.GetValue<int64_t>("neighbors"), -INFINITY) - penalty;
}

}  // namespace baton::test
