// RoBERTa: the encoder of bert_like.h. Its positions start after the padding token's id, and the
// pooler is a part of its classification head.
#include "base/error.h"
#include "model/backbones/bert_like.h"
#include "model/backbones/family.h"
#include "model/backbones/hf_config.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr const char* kClassifierClassName = "RobertaForSequenceClassification";
constexpr int64_t kDefaultPaddingId = 1;
// transformers gives tokens with pad_token_id no position. No token has this id, and the positions
// start at 0.
constexpr int64_t kNoPaddingId = -1;

Architecture ReadRobertaConfig(const json& config) {
  Architecture architecture = bert_like::ReadConfig(
      hf_config::AddDefaults(config, {{"vocab_size", 50265}}), kClassifierClassName);
  const json padding_id = config.value("pad_token_id", json(kDefaultPaddingId));
  if (!padding_id.is_number_integer() || padding_id < kNoPaddingId ||
      padding_id >= architecture.max_position_count - 1) {
    throw UserError(
        "pad_token_id = {} must be from -1 to max_position_embeddings - 2 = {}, because the "
        "positions start after it",
        padding_id.dump(), architecture.max_position_count - 2);
  }
  architecture.position_offset = padding_id.get<int64_t>() + 1;
  architecture.max_position_count -= architecture.position_offset;
  architecture.has_pooler_input_dropout = true;
  return architecture;
}

json MakeRobertaSizeConfig(const ResolvedBackboneShape& shape, int64_t max_row_count) {
  json config = bert_like::MakeSizeConfig(shape, max_row_count);
  config["pad_token_id"] = kNoPaddingId;  // In an arbitrary tokenizer, any id can occur in a text.
  return config;
}

}  // namespace

BackboneFamily DescribeRobertaFamily() {
  WeightNames weight_names = bert_like::MakeWeightNames();
  weight_names.base_model_prefix = "roberta.";
  weight_names.modules["pooler"] = {"classifier.dense"};
  weight_names.modules["classifier"] = {"classifier.out_proj"};
  weight_names.head_modules.insert("pooler");
  // RobertaForSequenceClassification uses neither RobertaModel's pooler nor the masked LM's head.
  weight_names.unused_modules = {"pooler", "lm_head"};
  return {.name = "roberta",
          .model_type = "roberta",
          .classifier_class_name = kClassifierClassName,
          .pair_template = PairTemplate::kDoubleSeparator,
          .read_config = ReadRobertaConfig,
          .make_size_config = MakeRobertaSizeConfig,
          .weight_names = weight_names};
}

}  // namespace baton
