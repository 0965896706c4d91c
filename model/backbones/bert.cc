// BERT: the encoder of bert_like.h.
#include "model/backbones/bert_like.h"
#include "model/backbones/family.h"

namespace baton {
namespace {

Architecture ReadBertConfig(const nlohmann::json& config) {
  return bert_like::ReadConfig(config, kBertClassifierClassName);
}

}  // namespace

BackboneFamily DescribeBertFamily() {
  return {.name = "bert",
          .model_type = "bert",
          .classifier_class_name = kBertClassifierClassName,
          .read_config = ReadBertConfig,
          .make_size_config = bert_like::MakeSizeConfig,
          .weight_names = bert_like::MakeWeightNames()};
}

}  // namespace baton
