// Writes an external state dict one tensor at a time. Each file is replaced atomically, and a write
// error throws a UserError.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "model/initialize.h"

namespace baton {

using TensorSink = std::function<void(const std::string& name, const at::Tensor& tensor)>;

// Passes each tensor of a state dict to `sink`, computed from the weights of `source`. It may be
// called twice, first with meta tensors, and must then produce the same names in the same order.
using WeightConverter = std::function<void(const WeightSource& source, const TensorSink& sink)>;

// The weights to export. They are converted to fp64 if `is_fp64`, and otherwise to fp32.
struct ExportSource {
  at::Tensor ReadWeight(const WeightSpec& weight) const;

  WeightSource read_stored_weight;
  bool is_fp64 = false;
};

void WriteSafetensors(const std::filesystem::path& path, const ExportSource& source,
                      const WeightConverter& convert);

// Writes what torch.save() writes for a state dict. `list_aliases` returns a tensor's other names,
// which share its storage.
void WriteTorchSave(
    const std::filesystem::path& path, const ExportSource& source, const WeightConverter& convert,
    const std::function<std::vector<std::string>(const std::string& name)>& list_aliases);

}  // namespace baton
