// A reference implementation in ATen ops that shares no computation with model/: one sample at a
// time, every row of every layer, in one autograd graph in fp64.
#pragma once

#include <ATen/ATen.h>

#include <map>
#include <string>
#include <vector>

#include "data/sample.h"
#include "model/model.h"

namespace baton::test {

class ReferenceModel {
 public:
  // The tensors that pass between segments, by name. Empty before the first segment.
  using RecurrentState = std::map<std::string, at::Tensor>;

  explicit ReferenceModel(const Model& model);

  // Returns [token count, vocab_size], or for an encoder [segment count, class count]. If
  // `bptt_length` is nonzero, the state is detached every `bptt_length` segments, counted from the
  // end.
  at::Tensor ComputeLogits(const std::vector<int32_t>& tokens, int64_t bptt_length = 0,
                           RecurrentState* final_state = nullptr) const;
  // Returns the summed cross-entropy of the tokens in `label_ranges`.
  at::Tensor ComputeLoss(const std::vector<int32_t>& tokens,
                         const std::vector<TokenRange>& label_ranges,
                         int64_t bptt_length = 0) const;
  // Returns zeros if no backward pass has reached the weight `name`.
  at::Tensor GetGradient(const std::string& name) const;

 private:
  // Returns the matrix of the linear layer `name`, plus its LoRA update.
  at::Tensor GetTunedMatrix(const std::string& name) const;
  at::Tensor ApplyLinear(const at::Tensor& x, const std::string& name) const;
  at::Tensor ApplyNorm(const at::Tensor& x, const std::string& name) const;
  // Returns the boolean memory key `name`, which is true unless the options set it.
  bool IsEnabled(const std::string& name) const;
  bool HasMemoryAt(int64_t layer_index) const;
  // Returns CAMELoT's lookup, or an empty string for another memory.
  std::string GetLookup() const;
  bool HasDefaultCache() const;
  int64_t CountSinkTokens() const;
  // The number of a decoder's rows before and after the text.
  int64_t CountPrefixRows() const;
  int64_t CountSuffixRows() const;
  at::Tensor MakeAttentionMask(int64_t row_count, int64_t cached_row_count) const;
  at::Tensor MakeWindowMask(int64_t row_count) const;
  at::Tensor SelectCachedRows(const at::Tensor& history) const;
  // Applies RoPE to x, [head_count, row_count, head_dim], at `positions`, fp64 [row_count or 1].
  at::Tensor Rotate(const at::Tensor& x, const at::Tensor& positions, int64_t layer_index) const;
  void WriteQuerySlots(const at::Tensor& keys, const at::Tensor& values, int64_t layer_index,
                       RecurrentState& state) const;
  at::Tensor ComputeAttention(const at::Tensor& qkv, const at::Tensor& window_qkv,
                              const at::Tensor& mask, int64_t layer_index,
                              RecurrentState& state) const;
  at::Tensor ForwardLayer(const at::Tensor& x, const at::Tensor& mask, int64_t layer_index,
                          RecurrentState& state) const;
  at::Tensor ComputeDpfpFeatures(const at::Tensor& x) const;
  at::Tensor ReadAssociations(const at::Tensor& features, const std::string& layer_prefix,
                              const RecurrentState& state) const;
  void WriteAssociations(const at::Tensor& y, const std::string& layer_prefix,
                         RecurrentState& state) const;
  at::Tensor ForwardDecoderSegment(const at::Tensor& text, RecurrentState& state) const;
  at::Tensor ForwardEncoderSegment(const at::Tensor& text, RecurrentState& state) const;
  void UpdateMemory(const at::Tensor& written, RecurrentState& state) const;

  ModelSpec spec_;
  std::map<std::string, at::Tensor> weights_;
};

}  // namespace baton::test
