// Which weights model.tuning.targets declares, and how the layers and the merge use them.
#include <ATen/ATen.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <format>

#include "base/error.h"
#include "model/tuning/linear_layer.h"
#include "model/tuning/tuning_weights.h"

namespace baton::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Targets = std::vector<std::string>;

// Llama's queries have 16 features, and its keys and values 8 each.
Architecture MakeTunedArchitecture(std::string_view family) {
  return MakeArchitecture(family,
                          {.layer_count = 2,
                           .hidden_size = 16,
                           .head_count = 4,
                           .kv_head_count = family == "llama" ? 2 : 4,
                           .intermediate_size = 24,
                           .vocab_size = 10},
                          /*max_row_count=*/8);
}

TuningOptions MakeLoraOptions(const Targets& targets) {
  return {.kind = TuningKind::kLora, .rank = 2, .alpha = 3, .targets = targets};
}

// Returns "<name after the common prefix> <row count>x<column count>" for each weight of layer 1.
std::vector<std::string> DescribeLoraWeights(std::string_view family, const Targets& targets) {
  std::vector<WeightSpec> specs;
  DeclareTuningWeights(MakeTunedArchitecture(family), MakeLoraOptions(targets), 1, specs);
  std::vector<std::string> descriptions;
  for (const WeightSpec& spec : specs) {
    constexpr std::string_view kPrefix = "tuning.layers.1.lora.";
    EXPECT_TRUE(spec.name.starts_with(kPrefix)) << spec.name;
    descriptions.push_back(
        std::format("{} {}x{}", spec.name.substr(kPrefix.size()), spec.shape[0], spec.shape[1]));
  }
  return descriptions;
}

TEST(LoraTargets, SelectModulesAsPeftDoes) {
  EXPECT_THAT(
      DescribeLoraWeights("llama", {}),
      ElementsAre("q_proj+k_proj+v_proj.down 6x16", "q_proj+k_proj+v_proj.up 32x2",
                  "attention_out.down 2x16", "attention_out.up 16x2", "gate_proj+up_proj.down 4x16",
                  "gate_proj+up_proj.up 48x2", "mlp_out.down 2x24", "mlp_out.up 16x2"));
  EXPECT_THAT(DescribeLoraWeights("llama", {"self_attn.v_proj", "q_proj", "mlp_in"}),
              ElementsAre("q_proj+v_proj.down 4x16", "q_proj+v_proj.up 24x2", "mlp_in.down 2x16",
                          "mlp_in.up 48x2"));
  EXPECT_THAT(DescribeLoraWeights("llama", {"qkv"}), ElementsAre("down 2x16", "up 32x2"));
  EXPECT_THAT(DescribeLoraWeights("gpt2", {"c_attn"}), ElementsAre("down 2x16", "up 48x2"));
  EXPECT_EQ(DescribeLoraWeights("gpt2", {"c_proj"}),
            DescribeLoraWeights("gpt2", {"attention_out", "mlp_out"}));
  EXPECT_EQ(DescribeLoraWeights("bert", {"attention.output.dense"}),
            DescribeLoraWeights("bert", {"attention_out"}));
}

TEST(LoraTargets, RejectUnknownAndOverlappingNames) {
  for (const char* target : {"c_attn", "proj", "input_layernorm", "lm_head"}) {
    EXPECT_THAT([&] { DescribeLoraWeights("llama", {"q_proj", target}); },
                ThrowsMessage<UserError>(HasSubstr("self_attn.q_proj, self_attn.k_proj")));
  }
  EXPECT_THAT([] { DescribeLoraWeights("llama", {"qkv", "k_proj"}); },
              ThrowsMessage<UserError>(HasSubstr("both qkv and its part k_proj")));
}

TEST(LinearLayer, EveryOutputSliceEqualsTheMergedMatrix) {
  const Architecture architecture = MakeTunedArchitecture("llama");
  at::manual_seed(1);
  const at::Tensor x = at::randn({5, 16}, at::kDouble);
  for (const Targets& targets :
       {Targets{"all"}, Targets{"qkv"}, Targets{"q_proj", "v_proj"}, Targets{"k_proj"}}) {
    const TuningOptions tuning = MakeLoraOptions(targets);
    std::vector<WeightSpec> weight_specs = {{"layers.1.qkv.weight", {32, 16}}};
    DeclareTuningWeights(architecture, tuning, 1, weight_specs);
    std::vector<ParameterSpec> specs;
    specs.reserve(weight_specs.size());
    for (const WeightSpec& spec : weight_specs) specs.push_back({spec.name, spec.shape});
    const ParameterStore store(specs, at::kCPU, at::kDouble, /*is_trainable=*/false);
    store.flat_all().master.normal_();
    const auto read_weight = [&](const std::string& name) {
      return store.FindParameter(name)->master;
    };
    const at::Tensor base = read_weight("layers.1.qkv.weight");
    const at::Tensor merged =
        MergeLoraUpdate(architecture, tuning, "layers.1.qkv.weight", base, read_weight);
    // Rows 16 to 23 are the keys.
    EXPECT_EQ(merged.slice(0, 16, 24).equal(base.slice(0, 16, 24)), targets[0] == "q_proj");
    const LinearLayer layer(architecture, tuning, 1, "qkv", store);
    for (const auto& [begin, count] :
         {FeatureRange{0, 32}, FeatureRange{0, 16}, FeatureRange{16, 16}, FeatureRange{19, 7}}) {
      EXPECT_TRUE(layer.SliceOutputs(begin, count)
                      .Apply(x, nullptr)
                      .allclose(at::linear(x, merged.narrow(0, begin, count)), 1e-12, 1e-12))
          << targets[0] << " from " << begin;
    }
  }
}

}  // namespace
}  // namespace baton::test
