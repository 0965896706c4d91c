// A directory of tests/golden: a model, and what its authors' code computes for one text.
#pragma once

#include <nlohmann/json.hpp>

#include "model/io/pretrained_weights.h"
#include "tests/model/run_sequence.h"
#include "tests/support/files.h"
#include "tests/support/state_dict.h"

namespace baton::test {

class GoldenModel {
 public:
  explicit GoldenModel(const std::string& name, const std::string& file = "model.safetensors")
      : directory_(GetGoldenPath(name)),
        weights_(directory_ / file),
        tensors_(ReadStateDict(directory_ / "expected.safetensors")),
        expected_(nlohmann::json::parse(std::ifstream(directory_ / "expected.json"))) {}

  // Returns the model in fp64.
  std::unique_ptr<Model> MakeModel(at::Device device = at::kCPU,
                                   WeightSharding sharding = {}) const {
    const ModelSpec spec{ReadArchitecture(directory_ / "config.json"),
                         weights_.DetectMemoryOptions().value(),
                         expected_["segment"].get<int64_t>()};
    auto model =
        std::make_unique<Model>(spec, device, at::kDouble, /*is_trainable=*/true, sharding);
    LoadPretrainedWeights(weights_, *model);
    return model;
  }

  std::vector<int32_t> GetTokens() const {
    const at::Tensor ids = GetTensor("ids").flatten().to(at::kInt);
    return {ids.const_data_ptr<int32_t>(), ids.const_data_ptr<int32_t>() + ids.numel()};
  }

  // Runs the text forward and backward through `model`, a new result of MakeModel(), and compares
  // the logits, the mean loss and every gradient with the authors'. Returns that loss.
  double RunAndCompare(const Model& model) const {
    const auto compute_max_error = [](const at::Tensor& a, const at::Tensor& b) {
      return (a - b).abs().max().item<double>();
    };
    const std::vector<int32_t> tokens = GetTokens();
    const SequenceResult result = RunSequence(model, tokens);
    EXPECT_LT(compute_max_error(result.logits, GetTensor("logits")), GetTolerance("logits"));
    const at::Tensor loss = result.loss / (std::ssize(tokens) - 1);
    EXPECT_NEAR(loss.item<double>(), expected_["loss"].get<double>(), GetTolerance("loss"));

    loss.backward();
    size_t gradient_count = 0;
    for (const Parameter& weight : model.weights().parameters()) {
      const WeightMapping mapping = weights_.MapWeight(model.spec().backbone, weight.name);
      std::vector<at::Tensor> parts;
      parts.reserve(mapping.names().size());
      for (const std::string& name : mapping.names())
        parts.push_back(GetTensor("grad." + mapping.prefix() + name));
      gradient_count += parts.size();
      EXPECT_LT(compute_max_error(weight.grad, mapping.JoinFromExternal(parts)),
                GetTolerance("grad"))
          << weight.name;
    }
    EXPECT_EQ(gradient_count, tensors_.size() - 2);
    return loss.item<double>();
  }

 private:
  at::Tensor GetTensor(const std::string& name) const {
    const StoredTensor& tensor = tensors_.at(name);
    return at::from_blob(const_cast<std::byte*>(tensor.data.get()), tensor.shape,
                         tensor.dtype == StoredDtype::kI64 ? at::kLong : at::kDouble);
  }

  // expected.json has tolerances if the authors' code computes some steps in fp32.
  double GetTolerance(const char* quantity) const {
    return expected_.contains("tolerance") ? expected_["tolerance"][quantity].get<double>() : 1e-9;
  }

  std::filesystem::path directory_;
  PretrainedWeights weights_;
  StateDict tensors_;
  nlohmann::json expected_;
};

}  // namespace baton::test
