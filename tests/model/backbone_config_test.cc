// Tests what the families read from config.json, and how an Architecture is stored.
#include <nlohmann/json.hpp>

#include "model/architecture.h"
#include "tests/support/files.h"

namespace baton::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;

Architecture ReadConfig(const std::string& text) {
  const TemporaryDirectory directory;
  return ReadArchitecture(directory.WriteFile("config.json", text));
}

TEST(BackboneConfig, RejectsUnsupportedSettingsByName) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"gemma2", "{}", "gemma3_text"},
      {"gemma3_text", R"({"final_logit_softcapping": 30.0})", "final_logit_softcapping = 30"},
      {"gemma3_text", R"({"attn_logit_softcapping": 50.0})", "attn_logit_softcapping = 50"},
      {"gemma3_text", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"gemma3_text", R"({"hidden_activation": "gelu"})", "hidden_activation"},
      {"gemma3_text", R"({"rope_parameters": {"rope_theta": 10}})", "the key rope_theta"},
      {"gemma3_text", R"({"sliding_window": null})", "sliding_window is null"},
      {"gemma3_text", R"({"sliding_window_pattern": 0})", "sliding_window_pattern"},
      {"gemma3", R"({"text_config": {"model_type": "llama"}})", "model_type = \"llama\""},
      {"gemma3", R"({"quantization_config": {"bits": 4}})", "quantization_config"},
      {"mistral", R"({"sliding_window": 0})", "sliding_window"},
      {"mistral", R"({"rope_scaling": {"type": "longrope"}})", "longrope"},
      {"qwen2", R"({"layer_types": ["full_attention"]})", "layer_types has 1 entries"},
      {"qwen2", R"({"num_hidden_layers": 1, "layer_types": ["sliding_attention"]})",
       "use_sliding_window"},
      {"qwen3", R"({"num_hidden_layers": 1, "layer_types": ["linear_attention"]})",
       "linear_attention"},
      {"qwen3", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
      {"roberta", R"({"pad_token_id": null})", "pad_token_id = null"},
      {"roberta", R"({"pad_token_id": -2})", "pad_token_id = -2"},
      {"roberta", R"({"pad_token_id": 511})", "pad_token_id = 511"}};
  for (const auto& [model_type, settings, cause] : cases) {
    json config = json::parse(settings);
    config["model_type"] = model_type;
    EXPECT_USER_ERROR(ReadConfig(config.dump()), cause);
  }
}

TEST(BackboneConfig, DistinguishesAbsentWindowFromNull) {
  EXPECT_EQ(ReadConfig(R"({"model_type": "mistral"})").GetLayerSpec(31).window, 4096);
  EXPECT_TRUE(
      ReadConfig(R"({"model_type": "mistral", "sliding_window": null})").sliding_layers.empty());
  EXPECT_TRUE(ReadConfig(R"({"model_type": "qwen2", "sliding_window": 8})").sliding_layers.empty());
  EXPECT_THAT(ReadConfig(R"({"model_type": "qwen3", "use_sliding_window": true})").sliding_layers,
              ElementsAre(28, 29, 30, 31));
}

TEST(BackboneConfig, RobertaHasTwoPositionsFewerThanEmbeddings) {
  EXPECT_EQ(
      ReadConfig(R"({"model_type": "roberta", "max_position_embeddings": 514})").max_position_count,
      512);
  EXPECT_EQ(MakeArchitecture("roberta", {.vocab_size = 9}, 40).max_position_count, 40);
}

// An export writes config_json, from which transformers and Baton must build the same model.
TEST(BackboneConfig, ConfigJsonAndStoredFormReproduceArchitecture) {
  std::vector<Architecture> architectures = {ReadConfig(R"({"model_type": "gemma3",
      "eos_token_id": [1, 106], "text_config": {"rope_scaling": {"rope_type": "yarn", "factor": 8}}})")};
  EXPECT_THAT(architectures[0].eos_ids, ElementsAre(1, 106));
  for (const char* family : {"qwen2", "qwen3", "mistral", "gemma3", "roberta"}) {
    architectures.push_back(MakeArchitecture(family, {.vocab_size = 9}, 40));
    EXPECT_EQ(architectures.back().family, family);
    EXPECT_EQ(architectures.back().head_dim, 32);
  }
  for (const Architecture& architecture : architectures) {
    const std::string stored = SerializeArchitecture(architecture);
    EXPECT_EQ(SerializeArchitecture(ReadConfig(architecture.config_json)), stored);
    const Architecture parsed = ParseArchitecture(stored);
    for (int64_t layer = 0; layer < architecture.layer_count; ++layer) {
      EXPECT_EQ(parsed.GetLayerSpec(layer), architecture.GetLayerSpec(layer));
    }
  }
}

TEST(StoredArchitecture, EarlierVersionsMigrateToSameModel) {
  for (const char* family : {"gpt2", "llama", "neox", "bert"}) {
    const std::string current =
        SerializeArchitecture(MakeArchitecture(family, {.vocab_size = 9}, 40));
    json stored = json::parse(current);
    for (const char* key :
         {"norm_weight_offset", "qk_norm", "sandwich_norms", "gelu_gate", "attention_output_bias",
          "embedding_scale", "attention_scale", "position_offset", "rotary_scale",
          "sliding_layer_spec", "sliding_layers", "pooler_input_dropout"}) {
      ASSERT_EQ(stored.erase(key), 1) << key;
    }
    stored["version"] = 2;
    EXPECT_EQ(SerializeArchitecture(ParseArchitecture(stored.dump())), current);
    stored.erase("version");
    EXPECT_EQ(SerializeArchitecture(ParseArchitecture(stored.dump())), current);
    stored["version"] = 4;
    EXPECT_USER_ERROR(ParseArchitecture(stored.dump()), "version 4");
  }
}

TEST(StoredArchitecture, RejectsInconsistentLayerSpecs) {
  const json valid =
      json::parse(SerializeArchitecture(MakeArchitecture("gemma3", {.vocab_size = 9}, 40)));
  for (const char* patch :
       {R"({"sliding_layers": [4]})", R"({"sliding_layers": [1, 0]})",
        R"({"sliding_layers": [1, 1]})", R"({"sliding_layer_spec": {"window": 0}})",
        R"({"sliding_layer_spec": {"rotary_frequencies": [1]}})"}) {
    json stored = valid;
    stored.merge_patch(json::parse(patch));
    EXPECT_USER_ERROR(ParseArchitecture(stored.dump()), "sliding_layer");
  }
}

}  // namespace
}  // namespace baton::test
