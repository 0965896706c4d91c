#include "trainer/setup/model_setup.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <format>
#include <limits>
#include <memory>

#include "base/error.h"
#include "data/chat/chat_format.h"
#include "data/tokenizer/tokenizer_json.h"
#include "model/io/armt_config.h"
#include "model/io/pretrained_tokenizer.h"
#include "model/io/pretrained_weights.h"
#include "trainer/config/defaults.h"
#include "trainer/config/legacy_memory.h"
#include "trainer/setup/chat_setup.h"
#include "trainer/setup/exported_settings.h"
#include "trainer/ui/log.h"
#include "trainer/ui/progress_bar.h"

namespace baton {
namespace {

// Throws a UserError if a size that `config` sets differs from that of the pretrained `backbone`.
void CheckAgainstPretrained(const Config& config, const Architecture& backbone) {
  const auto check_field = [&](const char* key, const auto& configured, const auto& pretrained) {
    if (configured == kAuto || *configured == pretrained) return;
    throw UserError("model.{0} is {1}, but {2} has {3}; set model.{0} to auto", key, *configured,
                    config.model.pretrained, pretrained);
  };
  const BackboneShape& shape = config.model.shape;
  check_field("arch", config.model.arch, backbone.family);
  check_field("layers", shape.layer_count, backbone.layer_count);
  check_field("width", shape.hidden_size, backbone.hidden_size);
  check_field("heads", shape.head_count, backbone.head_count);
  check_field("key_heads", shape.kv_head_count, backbone.kv_head_count);
  check_field("mlp_width", shape.intermediate_size, backbone.intermediate_size);
  check_field("vocabulary", shape.vocab_size, backbone.vocab_size);
}

// Returns the local path of model.pretrained, downloading `required_files` if necessary.
std::filesystem::path FindPretrained(const Config& config, ModelFiles required_files,
                                     RankActivity* activity) {
  ProgressBar bar;
  return FindModel(config.model.pretrained, required_files,
                   [&](std::string_view file, int64_t done_bytes, int64_t total_bytes) {
                     if (activity != nullptr) activity->RecordProgressAndCheckStop();
                     bar.Show(std::format("downloading {}", file), 1.0 * done_bytes / total_bytes);
                   });
}

// Builds the tokenizer for a model with `vocab_size` embeddings. A special token that was added
// without resizing them, such as [PAD], is dropped: text never encodes to it.
Tokenizer MakeFittingTokenizer(const PretrainedTokenizer& files, int64_t vocab_size) {
  const std::string source = files.source.string();
  return Tokenizer(ReassignAddedTokenIds(files.json, source, vocab_size), source);
}

// Removes the `backbone.eos_ids` that the tokenizer lacks, and sets `backbone.eos_id`, which
// training appends to answers.
void ResolveEosIds(std::string_view eos_token, const Tokenizer& tokenizer, Architecture& backbone) {
  const auto is_special = [&](int64_t id) { return tokenizer.IsSpecial(static_cast<int32_t>(id)); };
  std::erase_if(backbone.eos_ids,
                [&](int64_t id) { return id < 0 || id >= tokenizer.vocab_size(); });
  std::optional<int64_t> eos = tokenizer.FindToken(eos_token);
  if (const auto special = std::ranges::find_if(backbone.eos_ids, is_special);
      !eos && special != backbone.eos_ids.end()) {
    eos = *special;
  }
  if (!eos) eos = FindEndOfText(tokenizer);
  // transformers writes its default id into every config.json, whatever token has that id.
  if (eos && !is_special(GetDefaultEosId(backbone)))
    std::erase(backbone.eos_ids, GetDefaultEosId(backbone));
  backbone.eos_id = eos.value_or(backbone.eos_ids.empty() ? -1 : backbone.eos_ids.front());
}

// Sets the tokens that AutoTokenizer puts around a text: a decoder's BOS, an encoder's CLS and SEP.
void ResolveFramingTokens(const PretrainedTokenizer& files, const Tokenizer& tokenizer,
                          Architecture& backbone) {
  std::vector<int64_t> leading_ids = files.leading_ids, trailing_ids = files.trailing_ids;
  if (!files.cls_token.empty()) {
    leading_ids = {tokenizer.FindToken(files.cls_token).value_or(-1)};
    trailing_ids = {tokenizer.FindToken(files.sep_token).value_or(-1)};
  }
  if (backbone.segment_framing() == SegmentFraming::kPrefixTextSuffix)
    trailing_ids.clear();  // The task decides whether an EOS follows.
  const auto is_unknown = [&](int64_t id) { return id < 0 || id >= tokenizer.vocab_size(); };
  if (leading_ids.size() > 1 ||
      (backbone.segment_framing() == SegmentFraming::kClsSep &&
       trailing_ids.size() != leading_ids.size()) ||
      std::ranges::any_of(leading_ids, is_unknown) ||
      std::ranges::any_of(trailing_ids, is_unknown)) {
    throw UserError(
        "{} puts the ids {} before a text and {} after it; change its post_processor to {} within "
        "the model's vocabulary",
        files.source.string(), leading_ids, trailing_ids,
        backbone.segment_framing() == SegmentFraming::kClsSep ? "one CLS and one SEP"
                                                              : "at most one BOS");
  }
  backbone.bos_id = backbone.cls_id = backbone.sep_id = -1;
  if (leading_ids.empty()) return;
  if (backbone.segment_framing() == SegmentFraming::kClsSep) {
    backbone.cls_id = leading_ids.front();
    backbone.sep_id = trailing_ids.front();
  } else {
    backbone.bos_id = leading_ids.front();
  }
}

// Copies the memory settings of the export in `directory` into `config`, unless `config` selects
// another memory kind. Throws a UserError for conflicting explicit settings.
void AdoptExportedMemory(const std::filesystem::path& directory, const ExportedSettings& settings,
                         Config& config) {
  Config exported = config;
  ApplyExportedSettings(settings, exported);
  const std::string& kind = config.model.memory.kind;
  if (kind != "none" && kind != exported.model.memory.kind) return;
  if (!config.explicit_keys.contains("model.memory.rescale"))
    config.model.memory.rescales_memory = exported.model.memory.rescales_memory;
  KeepLegacyMemoryDefaults(exported, config);
  RefuseConflictingSettings(directory, exported, config, "model.memory.");
  if (config.model.segment == kAuto) config.model.segment = exported.model.segment;
}

ModelSetup MakePretrainedSetup(Config config, const std::filesystem::path& directory) {
  const ExportedConfig exported = ReadExportedConfig(directory).value_or(ExportedConfig());
  if (!exported.architecture) RejectPeftAdapter(directory);
  Architecture backbone =
      exported.architecture ? *exported.architecture : ReadArchitecture(directory / "config.json");
  CheckAgainstPretrained(config, backbone);
  if (exported.architecture) AdoptExportedMemory(directory, exported.settings, config);
  // The RMT authors' code trains its memory without rescaling.
  if (!exported.architecture && config.model.memory.rescales_memory &&
      !config.explicit_keys.contains("model.memory.rescale") &&
      std::filesystem::is_directory(config.model.pretrained) &&
      PretrainedWeights(directory).DetectMemoryOptions())
    config.model.memory.rescales_memory = false;
  if (config.model.segment == kAuto) {
    const std::optional<ArmtConfig> armt = ReadArmtConfig(directory);
    config.model.segment = armt ? armt->segment_length : GetDefaultSegmentLength(config, backbone);
  }

  const bool has_own_tokenizer = config.data.tokenizer == "auto";
  if (exported.architecture && has_own_tokenizer) {
    const PretrainedTokenizer files = ReadPretrainedTokenizer(directory / "tokenizer.json");
    return {config, backbone,
            Tokenizer(files.json, files.source.string(), GetTokenizerDialect(backbone))};
  }
  const PretrainedTokenizer files =
      ReadPretrainedTokenizer(has_own_tokenizer ? directory.string() : config.data.tokenizer);
  const Tokenizer tokenizer = MakeFittingTokenizer(files, backbone.vocab_size);
  backbone.has_legacy_tokenizer = false;
  ResolveFramingTokens(files, tokenizer, backbone);
  // An export's first EOS id is the one that it was trained with, even if it is no special token.
  const std::string_view eos_token =
      exported.settings.empty() ? std::string_view(files.eos_token)
                                : tokenizer.GetTokenBytes(static_cast<int32_t>(backbone.eos_id));
  if (backbone.head_kind() == HeadKind::kLanguageModel)
    ResolveEosIds(eos_token, tokenizer, backbone);
  return {config, backbone, tokenizer};
}

// Sets up a model that is trained from scratch, with enough positions for a segment and its memory.
ModelSetup MakeScratchSetup(Config config, const PreparationOptions& preparation) {
  if (config.model.tuning.kind != TuningKind::kFull) {
    throw UserError("model.tuning.kind = {} freezes the backbone, so it needs model.pretrained",
                    GetEnumName(config.model.tuning.kind));
  }
  if (config.model.segment == kAuto) config.model.segment = kDefaultSegmentLength;
  std::optional<PretrainedTokenizer> files;
  if (config.data.tokenizer != "auto") files = ReadPretrainedTokenizer(config.data.tokenizer);
  const Tokenizer tokenizer =
      AddChatControlTokens(files ? MakeFittingTokenizer(*files, std::numeric_limits<int64_t>::max())
                                 : TrainTokenizer(config.data, preparation),
                           config.data);
  BackboneShape shape = config.model.shape;
  if (shape.vocab_size == kAuto) shape.vocab_size = tokenizer.vocab_size();
  const auto make_architecture = [&](int64_t position_count) {
    return MakeArchitecture(config.model.arch.value_or(kDefaultBackboneFamily), shape,
                            position_count);
  };
  const int64_t segment_length = config.segment_length();
  const MemoryTokenCounts memory_token_counts =
      MakeMemories(config.model.memory, make_architecture(kMaxArchitectureSize), segment_length)
          .spec()
          .token_counts;
  Architecture backbone = make_architecture(
      segment_length + CountExtraPositions(memory_token_counts, make_architecture(segment_length)));
  if (files && backbone.head_kind() == HeadKind::kLanguageModel)
    ResolveEosIds(files->eos_token, tokenizer, backbone);
  return {config, backbone, tokenizer};
}

}  // namespace

SpecialTokens ModelSetup::GetSpecialTokens() const {
  if (backbone.head_kind() == HeadKind::kClassifier)
    return {.classes = backbone.class_names,
            .accepts_class_indices = backbone.has_numbered_classes};
  const std::optional<int64_t> eos =
      backbone.eos_id >= 0 ? std::optional(backbone.eos_id) : std::nullopt;
  SpecialTokens special_tokens = uses_plain_prompts ? FindPlainSpecialTokens(tokenizer, eos)
                                                    : FindSpecialTokens(tokenizer, eos);
  if (backbone.bos_id >= 0) special_tokens.bos = static_cast<int32_t>(backbone.bos_id);
  for (const int64_t id : backbone.eos_ids) {
    // After a GEN token the answer is trained to end with `eos`, and may contain any ordinary
    // token.
    const auto token = static_cast<int32_t>(id);
    if (uses_plain_prompts || tokenizer.IsSpecial(token)) special_tokens.other_eos.push_back(token);
  }
  if (const auto chat_format = ChatFormat::Recognize(chat_template, tokenizer)) {
    special_tokens.chat_format = std::make_shared<ChatFormat>(*chat_format);
  } else {
    special_tokens.chat_refusal = chat_format.error();
  }
  return special_tokens;
}

std::shared_ptr<const ChatFormat> ModelSetup::FindPromptChatFormat() const {
  const bool is_required = config.eval.prompt == PromptStyle::kChat;
  if (!is_required && (config.eval.prompt != kAuto || !is_chat_model)) return nullptr;
  const SpecialTokens special_tokens = GetSpecialTokens();
  if (special_tokens.chat_format != nullptr) return special_tokens.chat_format;
  if (is_required) throw UserError("eval.prompt is chat, but {}", special_tokens.chat_refusal);
  if (config.data.chat_template != "auto")
    throw UserError("data.chat_template is set, but {}", special_tokens.chat_refusal);
  LogWarning(
      "Baton doesn't recognise the model's chat template, so the prompt is not a chat; "
      "data.chat_template selects another");
  return nullptr;
}

void ModelSetup::RecordTrainingFormat(bool has_chats) {
  const bool is_text_only = config.data.tasks.size() == 1 && HasTask(config.data.tasks, "text");
  if (!is_text_only) is_chat_model = has_chats;
}

int64_t GetDefaultSegmentLength(const Config& config, const Architecture& backbone) {
  return FitSegmentLength(config, backbone, kDefaultSegmentLength);
}

int64_t FitSegmentLength(const Config& config, const Architecture& backbone, int64_t max_length) {
  // A memory's token counts can depend on the segment length, so search instead of subtracting.
  const auto fits_backbone = [&](int64_t segment_length) {
    // Outside the try block, so that an invalid memory setting is reported.
    MakeMemories(config.model.memory, backbone, segment_length);
    try {
      GetMemorySpec({backbone, config.model.memory, segment_length});
      return true;
    } catch (const UserError&) {
      return false;
    }
  };
  int64_t segment_length = max_length;
  while (segment_length > 1 && !fits_backbone(segment_length)) --segment_length;
  return segment_length;
}

PreparationOptions MakePreparationOptions(RankActivity* activity) {
  return {.thread_count = at::get_num_threads(),
          .report_progress = [activity, bar = std::make_shared<ProgressBar>()](
                                 std::string_view title, double fraction_done) {
            if (activity != nullptr) activity->RecordProgressAndCheckStop();
            if (!title.empty()) bar->Show(title, fraction_done);
          }};
}

ModelSetup MakeModelSetup(const Config& config, RankActivity* activity) {
  const std::filesystem::path directory =
      config.model.pretrained.empty()
          ? ""
          : FindPretrained(config, ModelFiles::kConfigAndTokenizer, activity);
  const PreparationOptions preparation = MakePreparationOptions(activity);
  ModelSetup model_setup = directory.empty() ? MakeScratchSetup(config, preparation)
                                             : MakePretrainedSetup(config, directory);
  InitializeChatTemplate(directory, model_setup);
  if (model_setup.tokenizer.vocab_size() > model_setup.backbone.vocab_size) {
    throw UserError(
        "the tokenizer has {} tokens, but the model's vocabulary only {}; {}",
        model_setup.tokenizer.vocab_size(), model_setup.backbone.vocab_size,
        config.model.pretrained.empty()
            ? "set model.vocabulary to auto"
            : "use the model's own tokenizer, or call resize_token_embeddings in transformers");
  }
  if (Architecture& backbone = model_setup.backbone;
      backbone.head_kind() == HeadKind::kClassifier) {
    if (backbone.cls_id < 0)
      std::tie(backbone.cls_id, backbone.sep_id) = FindClsAndSep(model_setup.tokenizer);
    if (backbone.class_names.empty())
      backbone.class_names = CollectAnswerClasses(config.data, preparation);
  }
  return model_setup;
}

PartialWeightSource OpenPretrainedWeights(const Config& config, const ModelSpec& spec,
                                          RankActivity* activity) {
  if (config.model.pretrained.empty()) return {};
  const PretrainedWeights weights(FindPretrained(config, ModelFiles::kAll, activity));
  if (weights.armt_config()) RequireSameArmt(*weights.armt_config(), spec);
  return weights.MakeSource(spec);
}

WeightSource OpenInitialWeights(const Config& config, const ModelSpec& spec,
                                RankActivity* activity) {
  return AddRandomWeights(OpenPretrainedWeights(config, spec, activity), ListWeightSpecs(spec),
                          config.seed);
}

void SetInitialWeights(const Config& config, Model& model) {
  LoadWeights(OpenInitialWeights(config, model.spec()), model);
}

}  // namespace baton
