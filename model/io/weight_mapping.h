// The names and layouts of Baton's weights in external state dicts: those of Hugging Face, and of
// the RMT and ARMT authors' code.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/architecture.h"

namespace baton {

// The module that holds the Hugging Face model in a state dict.
enum class ExternalLayout {
  kBackbone,   // None.
  kRmtCell,    // The authors' MemoryCell: "memory_cell.memory" and "memory_cell.model.*".
  kArmtCell,   // The same, with each block as "layer" inside a module that also has W_mq.
  kArmtModel,  // Their ARMTForCausalLM: "memory" and "model.*", with blocks as in kArmtCell.
};

// Returns kRmtCell or kArmtCell for these values of MemoryOptions::kind, and kBackbone for any
// other.
ExternalLayout GetCellLayout(std::string_view memory_kind);

// Maps one Baton weight to the external tensors that it concatenates along dimension 0. For Llama,
// "layers.0.qkv.weight" maps to "layers.0.self_attn.q_proj.weight" and its k_proj and v_proj, with
// the prefix "model.".
class WeightMapping {
 public:
  // `name` is Baton's. names() is empty for a weight that has no external name.
  WeightMapping(const Architecture& architecture, std::string_view name, ExternalLayout layout);

  // Without the prefixes of enclosing modules, such as "transformer." and "memory_cell.model.".
  const std::vector<std::string>& names() const { return names_; }
  // Those prefixes.
  const std::string& prefix() const { return prefix_; }

  // Convert between the weight and its external tensors, in the order of names().
  std::vector<at::Tensor> SplitToExternal(const at::Tensor& weight) const;
  at::Tensor JoinFromExternal(const std::vector<at::Tensor>& tensors) const;
  // Convert only the order of the output features, which are dimension 0 of `x`.
  at::Tensor OrderRowsForExternal(const at::Tensor& x) const;
  at::Tensor OrderRowsFromExternal(const at::Tensor& x) const;

 private:
  std::vector<std::string> names_;
  std::string prefix_;
  std::vector<int64_t> split_sizes_;  // Along dimension 0, if there are several names.
  bool is_transposed_ = false;        // The external tensor is [in, out].
  int64_t grouped_head_count_ = 0;    // If nonzero, the external rows are [head, 3, head_dim].
};

// Returns the path of the list of blocks in the transformers model, such as "transformer.h".
std::string GetLayersModulePath(const Architecture& architecture);

// Returns true if Baton's weight `name` belongs to an encoder's pooler or classifier.
inline bool IsClassifierWeight(std::string_view name) {
  return name.starts_with("pooler.") || name.starts_with("classifier.");
}

// Returns true for an external tensor that loading ignores: a constant buffer that the block
// computes itself, an alias of another tensor, one of BERT's pretraining heads, or a part of a
// multimodal model's image encoder.
bool IsRedundantTensor(std::string_view external_name);

// Returns true for an external tensor that loading ignores in this family only, such as RoBERTa's
// masked language model head.
bool IsUnusedByFamily(const Architecture& architecture, std::string_view external_name);

}  // namespace baton
