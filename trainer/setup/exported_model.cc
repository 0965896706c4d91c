#include "trainer/setup/exported_model.h"

#include <algorithm>

#include "data/chat/chat_format.h"
#include "model/io/remote_code.h"
#include "trainer/setup/exported_settings.h"

namespace baton {
namespace {

// Returns true if RoBERTa's pad_token_id, which is position_offset - 1, is a token of the model's
// inputs. transformers gives that token no position, and Baton does.
bool HasPaddingIdInInputs(const ModelSetup& model_setup) {
  const Architecture& backbone = model_setup.backbone;
  const int64_t padding_id = backbone.position_offset - 1;
  if (padding_id < 0 || padding_id >= model_setup.tokenizer.vocab_size()) return false;
  return padding_id == backbone.cls_id || padding_id == backbone.sep_id ||
         !model_setup.tokenizer.IsSpecial(static_cast<int32_t>(padding_id));
}

// Returns true if the backbone's class in transformers computes the same function as the model.
bool IsPlainModel(const ModelSetup& model_setup) {
  const Architecture& backbone = model_setup.backbone;
  const bool has_extra_separator =
      backbone.segment_framing() == SegmentFraming::kClsSep && backbone.separates_empty_memory;
  const MemoryOptions& memory = model_setup.config.model.memory;
  return memory.kind == "none" && !memory.has_window && !has_extra_separator &&
         !HasPaddingIdInInputs(model_setup) && MatchesConfigJson(backbone);
}

TransformersClass SelectTransformersClass(const ModelSetup& model_setup) {
  if (IsPlainModel(model_setup)) return TransformersClass::kBackbone;
  return IsSupportedByModelModule(model_setup.backbone, model_setup.config.model.memory)
             ? TransformersClass::kRemoteCode
             : TransformersClass::kNone;
}

std::vector<int32_t> ListStopTokens(const ModelSetup& model_setup) {
  const SpecialTokens special_tokens = model_setup.GetSpecialTokens();
  std::vector<int32_t> tokens = special_tokens.other_eos;
  tokens.push_back(special_tokens.eos);
  if (model_setup.is_chat_model && special_tokens.chat_format)
    tokens.append_range(special_tokens.chat_format->stop_tokens());
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

}  // namespace

ExportedModel DescribeExportedModel(const ModelSetup& model_setup) {
  const Config& config = model_setup.config;
  const ChatTemplate& chat_template = model_setup.chat_template;
  ExportedModel model{
      .backbone = model_setup.backbone,
      .memory = config.model.memory,
      .segment_length = config.segment_length(),
      .transformers_class = SelectTransformersClass(model_setup),
      .dtype = config.precision == Precision::kFp64 ? "float64" : "float32",
      .settings = GetExportedSettings(config),
      .tokenizer_json = model_setup.tokenizer.json(),
      .tokenizer_vocab_size = model_setup.tokenizer.vocab_size(),
      .stop_tokens = ListStopTokens(model_setup),
      .gen_token = model_setup.GetSpecialTokens().gen,
      .chat_template = {chat_template.text, chat_template.bos_token, chat_template.eos_token},
      .is_chat_model = model_setup.is_chat_model};
  model.backbone.eos_id = model_setup.GetSpecialTokens().eos;
  // The export lists the classes in id2label.
  model.backbone.has_numbered_classes = model.backbone.head_kind() == HeadKind::kClassifier;
  return model;
}

}  // namespace baton
