// For the Python tests. It has two modes.
//
// `MODEL SEGMENT fp32|fp64 causal|blocks ID...` writes the ids' logits to standard output, as raw
// doubles. If the weights include no memory, it runs the backbone alone. An encoder's pooler and
// classifier are identity matrices if the weights lack them.
//
// `--random OUTPUT SEGMENT KIND ID...` runs a small Llama with random fp64 weights and the memory
// KIND. The safetensors file OUTPUT gets "logits", each weight, and its gradient as "grad.<name>".
#include <cstdio>
#include <map>
#include <ranges>
#include <span>

#include "kernels/runtime/platform.h"
#include "model/formats/safetensors_writer.h"
#include "model/hub/hub.h"
#include "model/io/pretrained_weights.h"
#include "tests/model/run_sequence.h"

namespace baton::test {
namespace {

void WritePretrainedLogits(std::span<const std::string> arguments,
                           const std::vector<int32_t>& ids) {
  const std::filesystem::path directory = FindModel(arguments[0], ModelFiles::kAll);
  const PretrainedWeights weights(directory);
  Architecture backbone = ReadArchitecture(directory / "config.json");
  backbone.cls_id = 101;
  backbone.sep_id = 102;
  if (backbone.class_names.empty()) backbone.class_names.resize(backbone.hidden_size);
  MemoryOptions memory = weights.DetectMemoryOptions().value_or(MemoryOptions{.kind = "none"});
  if (arguments[3] == "blocks") memory.mask = MemoryMask::kBlocks;
  Model model({backbone, memory, std::stoll(arguments[1])}, at::kCPU,
              arguments[2] == "fp64" ? at::kDouble : at::kFloat, /*is_trainable=*/false);
  if (backbone.head_kind() == HeadKind::kClassifier) {
    for (const char* name : {"pooler.weight", "classifier.weight"})
      model.weights().FindParameter(name)->master.fill_diagonal_(1);
  }
  LoadPretrainedWeights(weights, model);
  const at::Tensor logits = RunSequence(model, ids).logits.to(at::kDouble);
  std::fwrite(logits.const_data_ptr(), 1, logits.nbytes(), stdout);
}

void WriteRandomModelResults(std::span<const std::string> arguments,
                             const std::vector<int32_t>& ids) {
  const BackboneShape shape{.layer_count = 3,
                            .hidden_size = 24,
                            .head_count = 4,
                            .kv_head_count = 2,
                            .intermediate_size = 16,
                            .vocab_size = 50};
  Model model({MakeArchitecture("llama", shape, /*max_row_count=*/128),
               {.kind = arguments[3], .token_count = 2},
               std::stoll(arguments[2])},
              at::kCPU, at::kDouble, /*is_trainable=*/true);
  InitializeWeights(model, /*seed=*/1);
  at::manual_seed(1);
  std::map<std::string, at::Tensor> tensors;
  for (const Parameter& weight : model.weights().parameters()) {
    model.weights().SetWeight(weight, weight.master + 0.2 * at::randn_like(weight.master));
    tensors[weight.name] = weight.master;
    tensors["grad." + weight.name] = weight.grad;
  }
  const SequenceResult result = RunSequence(model, ids);
  result.loss.backward();
  tensors["logits"] = result.logits.contiguous();

  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) entries.push_back({name, tensor.sizes().vec()});
  SafetensorsWriter writer(arguments[1], entries, /*is_fp64=*/true);
  for (const at::Tensor& tensor : std::views::values(tensors))
    writer.AppendTensor(tensor.const_data_ptr(), tensor.nbytes());
  writer.Commit();
}

}  // namespace
}  // namespace baton::test

// NOLINTNEXTLINE(bugprone-exception-escape): an exception should fail the test.
int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  baton::InitializeKernels(2);
  std::vector<int32_t> ids;
  for (const std::string& id : std::span(arguments).subspan(4)) ids.push_back(std::stoi(id));
  if (arguments[0] == "--random") {
    baton::test::WriteRandomModelResults(arguments, ids);
  } else {
    baton::test::WritePretrainedLogits(arguments, ids);
  }
}
