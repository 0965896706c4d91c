// Compares logits, loss and gradients with those of the RMT and ARMT authors' code, and tests how
// the ARMT authors' config.json is read.
#include "tests/support/golden.h"

namespace baton::test {
namespace {

using nlohmann::json;

class Golden : public testing::TestWithParam<std::tuple<std::string, std::string>> {};

TEST_P(Golden, LogitsLossAndGradientsMatch) {
  const GoldenModel golden(std::get<0>(GetParam()), std::get<1>(GetParam()));
  golden.RunAndCompare(*golden.MakeModel());
}

INSTANTIATE_TEST_SUITE_P(Formats, Golden,
                         testing::Combine(testing::Values("rmt", "armt"),
                                          testing::Values("model.safetensors",
                                                          "pytorch_model.bin")));
INSTANTIATE_TEST_SUITE_P(ArmtConfigs, Golden,
                         testing::Combine(testing::Values("armt-llama", "armt-window",
                                                          "armt-gemma"),
                                          testing::Values("model.safetensors")));

// Opens the weights of the golden `name` after merging `patch` into its config.json. Returns the
// config.
ArmtConfig OpenPatchedGolden(const std::string& name, const char* patch) {
  const TemporaryDirectory directory;
  std::filesystem::copy(GetGoldenPath(name) / "model.safetensors", directory.path());
  json config = json::parse(std::ifstream(GetGoldenPath(name) / "config.json"));
  config.merge_patch(json::parse(patch));
  const std::filesystem::path config_path = directory.WriteFile("config.json", config.dump());
  const PretrainedWeights weights(directory.path());
  const ArmtConfig& armt = weights.armt_config().value();
  weights.MakeSource({ReadArchitecture(config_path), armt.memory, armt.segment_length});
  return armt;
}

TEST(ArmtConfig, ReadsSwitches) {
  const ArmtConfig armt = OpenPatchedGolden("armt-llama", R"({"correction": false})");
  EXPECT_FALSE(armt.memory.GetValue<bool>("correction"));
  EXPECT_TRUE(armt.memory.GetValue<bool>("denominator"));
  EXPECT_THAT(armt.warnings, testing::IsEmpty());
  EXPECT_FALSE(OpenPatchedGolden("armt-llama", R"({"use_denom": false})")
                   .memory.GetValue<bool>("denominator"));
}

TEST(ArmtConfig, RejectsUnsupportedSettingsByName) {
  for (
      const auto& [patch, cause] :
      {std::pair(R"({"segment_alignment": "right"})", "segment_alignment = \"right\""),
       {R"({"gating": true})", "gating = true"},
       {R"({"n_heads": 2})", "n_heads = 2"},
       {R"({"act_on": true})", "act_on = true"},
       {R"({"num_mem_tokens": 0})", "num_mem_tokens"},
       {R"({"use_denom": "no"})", "use_denom has \"no\""},
       {R"({"wrap_layers": [false, false, false]})", "selects no layer"},
       {R"({"wrap_layers": [true, false, true, true]})", "has 4 entries"},
       {R"({"wrap_layers": null})", "no tensor layers.1.W_mq.weight"},
       {R"({"use_sink": false})", "holds sink"},
       {R"({"model_type": "llama"})", "model_type armt or armt_sw"},
       {R"({"base_model_config": null})", "base_model_config does not describe"},
       {R"({"base_model_config": {"model_type": "gpt2", "n_layer": 3, "n_embd": 32, "n_head": 4}})",
        "learned positions"},
       {R"({"base_model_config": {"model_type": "mistral", "sliding_window": 35}})",
        "ignores its sliding_window"}}) {
    EXPECT_USER_ERROR(OpenPatchedGolden("armt-window", patch), cause);
  }
  // A memory token attends to 2 * 16 text rows, the sink and 3 memory tokens.
  EXPECT_NO_THROW(OpenPatchedGolden(
      "armt-window", R"({"base_model_config": {"model_type": "mistral", "sliding_window": 36}})"));
  EXPECT_USER_ERROR(OpenPatchedGolden("armt-gemma", R"({"model_type": "armt_sw"})"),
                    "not supported on this gemma3");
}

}  // namespace
}  // namespace baton::test
