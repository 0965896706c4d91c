// The single declaration of each config key: its name, value type, change policy and help text.

#include <algorithm>
#include <format>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/length.h"
#include "model/backbones/family.h"
#include "trainer/config/field.h"
#include "trainer/config/memory_fields.h"
#include "trainer/config/path_mix.h"
#include "trainer/config/value_types.h"

namespace baton {
namespace {

using Texts = std::vector<std::string>;

constexpr size_t kMaxStages = 1000;
// Keeps a validation's line of metrics.jsonl within the size that ReadMetrics() accepts.
constexpr size_t kMaxValidateLengths = 32;
constexpr const char* kIgnoredLayersKey = "model.memory.ignored_layers";

template <typename T>
ConfigField DeclareField(const char* key, T& target, const ValueType<T>& value_type,
                         ChangePolicy change_policy, const char* help) {
  const auto set = [&target, value_type](const Texts& texts) {
    if (texts.size() != 1) throw UserError("expected {}, not a list", value_type.expected_values);
    target = ParseValue(value_type, texts[0]);
  };
  return {.key = key,
          .help = help,
          .change_policy = change_policy,
          .expected_values = value_type.expected_values,
          .set = set,
          .get = [&target, value_type] { return Texts{value_type.format(target)}; }};
}

template <typename T>
ConfigField DeclareField(const char* key, PerStage<T>& target, const ValueType<T>& value_type,
                         ChangePolicy change_policy, const char* help) {
  const auto set = [&target, value_type](const Texts& texts) {
    if (texts.empty())
      throw UserError("expected {}, not an empty list", value_type.expected_values);
    if (texts.size() > kMaxStages) throw UserError("there are more than {} stages", kMaxStages);
    target.values.clear();
    for (const std::string& text : texts) target.values.push_back(ParseValue(value_type, text));
  };
  const auto get = [&target, value_type] {
    Texts texts;
    for (const auto& value : target.values) texts.push_back(value_type.format(value));
    return texts;
  };
  return {
      .key = key,
      .help = help,
      .change_policy = change_policy,
      .expected_values = value_type.expected_values + "; one, or a list with one for each stage",
      .set = set,
      .get = get,
      .is_per_stage = true,
      .is_real = std::is_same_v<T, double> || std::is_same_v<T, std::optional<double>>};
}

// Declares a single value whose comma-separated parts may also be written as a YAML list or map.
template <typename T>
ConfigField DeclareJoinedField(const char* key, T& target, const ValueType<T>& value_type,
                               ChangePolicy change_policy, const char* help) {
  ConfigField field = DeclareField(key, target, value_type, change_policy, help);
  field.set = [&target, value_type](const Texts& texts) {
    target = ParseValue(value_type, JoinStrings(texts, ","));
  };
  return field;
}

ConfigField DeclareField(const char* key, PathMix& target, const char* help) {
  return {.key = key,
          .help = help,
          .change_policy = ChangePolicy::kFree,
          .expected_values = "a file, a directory or a glob; a list of them; or {path: weight}",
          .set = [&target](const Texts& texts) { target = ParsePathMix(texts); },
          .get = [&target] { return FormatPathMix(target); }};
}

// Declares a list in the syntax of ParseEvalLengths(), which may also be a YAML list or map.
ConfigField DeclareLengthsField(const char* key, std::string& target, const char* help) {
  const auto set = [&target](const Texts& texts) {
    // Unlike a bare comma, this separator can't be mistaken for a thousands separator.
    constexpr const char* kSeparator = ", ";
    const std::string list = JoinStrings(texts, kSeparator);
    Texts entries;
    if (!texts.empty() && ToLower(list) != "none") {
      for (const std::string_view entry : SplitLengthList(list)) {
        const size_t colon = entry.find(':');
        entries.push_back(FormatLength(ParseSampleLength(entry.substr(0, colon))));
        if (colon == std::string_view::npos) continue;
        entries.back() += std::format(
            ":{}", ParseValue(MakeIntegerType(1, 1'000'000), Trim(entry.substr(colon + 1)),
                              "the samples after a length's colon: "));
      }
    }
    if (entries.size() > kMaxValidateLengths)
      throw UserError("there are more than {} lengths", kMaxValidateLengths);
    target = JoinStrings(entries, kSeparator);
  };
  return {.key = key,
          .help = help,
          .change_policy = ChangePolicy::kFree,
          .expected_values = "lengths such as 4k or 16seg, each with an optional :COUNT; or none",
          .set = set,
          .get = [&target] { return Texts{target.empty() ? "none" : target}; }};
}

}  // namespace

std::vector<ConfigField> BindFields(Config& config) {
  using enum ChangePolicy;
  constexpr int64_t kMillion = 1'000'000;
  const auto make_size_type = [](int64_t max) { return MakeOptionalType(MakeIntegerType(1, max)); };
  const auto make_task_mix_type = [](const char* expected_values) {
    return ValueType<TaskMix>{expected_values, ParseTasks, FormatTasks};
  };
  const ValueType<std::string> field_name = {"a field's name",
                                             [](std::string_view text) {
                                               return text.empty() ? std::nullopt
                                                                   : std::optional(ToLower(text));
                                             },
                                             std::identity()};
  const ValueType<double> fraction = MakeRealType(0, 1);
  const ValueType<std::optional<double>> number_or_auto =
      MakeOptionalType(MakeRealType(0.001, 1e6));
  auto& [seed, device, precision, cuda_graphs, model, data, curriculum, train, dist, checkpoint,
         eval, explicit_keys] = config;
  // clang-format off
  std::vector<ConfigField> fields = {
    DeclareField("seed", seed, MakeIntegerType(0, int64_t{1} << 52), kFixed,
                 "Determines the initial weights, the samples and the dropout masks."),
    DeclareField("device", device, MakeChoiceOrAutoType(MakeEnumType<DeviceKind>()), kFree,
                 "auto uses one GPU per rank if there are GPUs."),
    DeclareField("precision", precision, MakeChoiceOrAutoType(MakeEnumType<Precision>()), kFree,
                 "bf16 keeps fp32 master weights. auto uses bf16 where it is faster. fp64 is for verification. fp8 is bf16 with the blocks' GEMMs in 8 bits, for large models on GPUs of compute capability 8.9 or later."),
    DeclareField("cuda_graphs", cuda_graphs, MakeBoolOrAutoType(), kFree,
                 "Run segments as CUDA graphs. auto does so on a GPU, unless the micro-batch is too large to gain from them."),

    DeclareField("model.pretrained", model.pretrained, MakeSourceType("a hub name or a directory"), kModel,
                 "A Hugging Face backbone with its tokenizer. Without one the model starts from scratch."),
    DeclareField("model.arch", model.arch, MakeChoiceOrAutoType(MakeChoiceType(ListBackboneFamilyNames())), kModel,
                 "The architecture. For this key and the sizes below, auto is the pretrained model's value. From scratch, auto is gpt2."),
    DeclareField("model.layers", model.shape.layer_count, make_size_type(1024), kModel,
                 "The number of layers. From scratch, auto is 4."),
    DeclareField("model.width", model.shape.hidden_size, make_size_type(65536), kModel,
                 "The hidden size. From scratch, auto is 128."),
    DeclareField("model.heads", model.shape.head_count, make_size_type(1024), kModel,
                 "The number of attention heads. From scratch, auto is 4."),
    DeclareField("model.key_heads", model.shape.kv_head_count, make_size_type(1024), kModel,
                 "The number of KV heads. For llama, fewer than model.heads gives grouped-query attention. From scratch, auto is model.heads."),
    DeclareField("model.mlp_width", model.shape.intermediate_size, make_size_type(kMillion), kModel,
                 "The MLP's intermediate size. From scratch, auto is 4 times the width, or 8/3 times for llama."),
    DeclareField("model.vocabulary", model.shape.vocab_size, make_size_type(4 * kMillion), kModel,
                 "The number of token embeddings. From scratch, auto is the tokenizer's size."),
    DeclareField("model.dropout", model.dropout, MakeRealType(0, 0.9), kFixed,
                 "The dropout probability for the embeddings, the attention probabilities and both residual branches."),
    DeclareField("model.segment", model.segment, make_size_type(kMillion), kFixed,
                 "Text tokens per segment. auto is 512, or fewer if a pretrained model has too few positions."),
    DeclareJoinedField("model.memory.kind", model.memory.kind, MakeMemoryKindsType(), kModel,
                 "The memory, or several that the model uses together; docs/reference/memories.md describes each."),
    DeclareField("model.memory.tokens", model.memory.token_count, MakeIntegerType(1, 65536), kModel,
                 "The number of memory tokens, for the kinds that have them."),
    DeclareField("model.memory.key_width", model.memory.key_dim, MakeIntegerType(1, 4096), kModel,
                 "ARMT's key dimension. Its matrices have six times as many rows."),
    DeclareField("model.memory.normalize", model.memory.normalizes_features, MakeBoolType(), kModel,
                 "Scale ARMT's features to unit length, as the authors' later code does."),
    DeclareField("model.memory.rescale", model.memory.rescales_memory, MakeBoolType(), kModel,
                 "Scale the vectors that rmt writes to the RMS of its initial memory. If unset, it is true for rmt with LoRA or the adapter. Other memories ignore it."),
    DeclareField("model.memory.cache", model.memory.cache_length, make_size_type(kMillion), kFixed,
                 "Tokens in Transformer-XL's cache. auto is one segment for xl, and for camelot if it uses a cache, and no cache for other kinds."),
    DeclareField("model.memory.mask", model.memory.mask, MakeEnumType<MemoryMask>(), kModel,
                 "With blocks, attention within a block of memory tokens is bidirectional, as in RMT's 2022 paper."),
    DeclareField("model.memory.slots", model.memory.slot_count, make_size_type(16 * kMillion), kFixed,
                 "CAMELoT's slots per KV head and layer. auto depends on model.memory.lookup."),
    DeclareField("model.memory.threshold", model.memory.similarity_threshold, MakeOptionalType(MakeRealType(-1, 1)), kFixed,
                 "The cosine similarity above which CAMELoT merges a token into its slot. auto depends on model.memory.lookup."),
    DeclareJoinedField("model.memory.layers", model.memory.layer_indices, MakeOptionalType(WithKeyword(MakeIndexListType(1023), "all", {})), kFixed,
                 "The layers that have the memory, counted from 0, for the kinds with a state in each layer. auto depends on the kind."),
    DeclareField("model.memory.window", model.memory.has_window, MakeBoolType(), kFixed,
                 "Attention also reaches the previous segment, as in ARMT's later code."),
    DeclareField("model.memory.sink", model.memory.sink_count, MakeOptionalType(MakeSinkCountType()), kFixed,
                 "Attention sink tokens: learned ones for armt, and otherwise the sample's first tokens, which a cache keeps. true is 1 for armt and 4 for a cache. auto is true for the cache of xl or camelot, and otherwise 0."),
    DeclareJoinedField(kIgnoredLayersKey, model.ignored_memory_layers, WithKeyword(MakeIndexListType(1023), "none", {}), kFixed,
                 "Has no effect. An armt run that was started with Baton 0.6.0 or earlier, which ignored model.memory.layers, records that value here."),
    DeclareField("model.tuning.kind", model.tuning.kind, MakeEnumType<TuningKind>(), kModel,
                 "lora and adapter freeze a pretrained backbone. The memory always trains."),
    DeclareField("model.tuning.rank", model.tuning.rank, MakeIntegerType(1, 4096), kModel,
                 "LoRA's rank, or the adapter's bottleneck size."),
    DeclareField("model.tuning.alpha", model.tuning.alpha, MakeRealType(0, 1e6), kModel,
                 "LoRA's update is scaled by alpha / rank."),
    DeclareJoinedField("model.tuning.targets", model.tuning.targets, WithKeyword(MakeNameListType(), kAllLoraTargets, {}), kModel,
                 "The linear layers of each block that LoRA updates: their names in transformers, as for peft's target_modules, or the fused layers qkv, attention_out, mlp_in and mlp_out."),

    DeclareJoinedField("data.tasks", data.tasks, make_task_mix_type("a name, a range such as qa1-qa10, a list, or {name: weight}"), kFixed,
                 "The tasks to mix. If unset, setting data.text or data.records selects the task that reads it."),
    DeclareField("data.stories", data.stories, MakePathType("builtin"), kFree,
                 "The bAbI directory. Its path may change on resume, but its content must not."),
    DeclareField("data.noise", data.noise, MakePathType("builtin"), kFree,
                 "The books: a directory or a file of text, JSON Lines or Parquet. Its path may change on resume, but its content must not."),
    DeclareField("data.tokenizer", data.tokenizer, WithKeyword<std::string>(MakeSourceType("a path"), "auto", "auto"), kModel,
                 "A tokenizer.json. auto is the pretrained model's, or otherwise one trained on the data."),
    DeclareField("data.vocabulary", data.vocab_size, MakeIntegerType(258, kMillion), kModel,
                 "The maximum vocabulary size of a tokenizer that is trained on the data."),
    DeclareField("data.margin", data.margin, MakeOptionalType(MakeIntegerType(0, kMillion), "random"), kFixed,
                 "The number of tokens between the end of a training context and the end of its last segment."),
    DeclareField("data.trim_question", data.trim_question, MakeBoolType(), kFixed,
                 "Remove the white space around a question."),
    DeclareField("data.held_out", data.held_out_fraction, MakeRealType(0.001, 0.5), kFixed,
                 "The fraction of training stories that is held out for validation."),
    DeclareField("data.question_first", data.question_first, MakeBoolType(), kFixed,
                 "Also put the question before the context, which makes the task easier."),
    DeclareField("data.span", data.fact_range, MakeFractionRangeType(), kFixed,
                 "The part of the context that the facts are confined to."),
    DeclareField("data.rename", data.rename, MakeEnumType<RenameMode>(), kFixed,
                 "Use other names for the stories' people, objects or places."),
    DeclareField("data.retellings", data.permuted_copy_count, MakeIntegerType(0, 100), kFixed,
                 "Data augmentation: extra copies of each training story of QA1-QA10 except QA4, with its people, objects and places permuted."),
    DeclareField("data.text", data.text_paths,
                 "The corpora for the language-modelling task, text. If empty, it is data.noise."),
    DeclareField("data.join_documents", data.joins_documents, MakeBoolType(), kFixed,
                 "Read each corpus of data.text as one sequence, so that a sample and its memory may span several documents."),
    DeclareField("data.records", data.records_paths,
                 "The data for the task records: chats, prompts with completions, or texts with labels."),
    DeclareField("data.fields.text", data.fields.text, field_name, kFree,
                 "The field of a record that holds a document, or a text to classify."),
    DeclareField("data.fields.prompt", data.fields.prompt, field_name, kFree,
                 "The field that holds a prompt."),
    DeclareField("data.fields.completion", data.fields.completion, field_name, kFree,
                 "The field that holds a prompt's completion."),
    DeclareField("data.fields.label", data.fields.label, field_name, kFree,
                 "The field that holds a text's label."),
    DeclareField("data.fields.messages", data.fields.messages, field_name, kFree,
                 "The field that holds a chat's messages."),
    DeclareField("data.symbols", data.max_symbols, MakeIntegerType(1, kMillion), kFixed,
                 "The maximum number of digits to copy or reverse. A sample has as many as fit its segments."),
    DeclareField("data.pairs", data.max_pairs, MakeIntegerType(1, kMillion), kFixed,
                 "The maximum number of pairs in retrieval (up to 26), remember and rewrite. A sample has as many as fit its segments."),
    DeclareField("data.key_symbols", data.key_length, MakeIntegerType(1, 15), kFixed,
                 "The number of hexadecimal digits in a key of remember and rewrite."),
    DeclareField("data.value_symbols", data.value_length, MakeIntegerType(1, 15), kFixed,
                 "The number of hexadecimal digits in a value of remember and rewrite."),
    DeclareField("data.haystack", data.haystack, MakeChoiceOrAutoType(MakeEnumType<HaystackKind>()), kFixed,
                 "The filler of passkey, multikey and variables: one repeated line, data.noise, or needles with other keys. auto is noise for multikey, and otherwise repeat."),
    DeclareField("data.needles", data.needle_count, MakeIntegerType(1, 1000), kFixed,
                 "The number of needles that multikey inserts into the haystack. The question asks for one of them."),
    DeclareField("data.key_type", data.key_type, MakeEnumType<NeedleKeyType>(), kFixed,
                 "The keys of multikey's needles."),
    DeclareField("data.value_type", data.value_type, MakeEnumType<NeedleValueType>(), kFixed,
                 "The values of multikey's needles."),
    DeclareField("data.chains", data.chain_count, MakeIntegerType(1, 100), kFixed,
                 "The number of chains of assignments in variables. The question asks for one of them."),
    DeclareField("data.hops", data.hop_count, MakeIntegerType(1, 100), kFixed,
                 "The number of assignments from one variable to another in each chain of variables."),
    DeclareField("data.separators", data.separators, MakeEnumType<SeparatorStyle>(), kFixed,
                 "What precedes a story's statements in training: a mix of spaces and line breaks, or only spaces, as in the published recipe."),
    DeclareField("data.special_tokens", data.special_tokens, MakeEnumType<SpecialTokenMode>(), kFixed,
                 "Whether the name of a special token within your text is ordinary text, or that token."),
    DeclareField("data.chat_template", data.chat_template, WithKeyword<std::string>(MakeSourceType("chatml or a path"), "auto", "auto"), kFixed,
                 "The format of chats: chatml, a file with a chat template, or a model directory. auto is the model's own template."),
    DeclareField("data.version", data.version, MakeIntegerType(1, kDataVersion), kFixed,
                 "The version of the rules that turn files into samples. A run that was started with Baton 0.5.0 has 1."),
    DeclareField("data.cache", data.cache_directory, MakePathType(""), kFree,
                 "The cache directory for tokenized data. If empty, it is $BATON_CACHE, or otherwise the user's cache directory."),

    DeclareField("curriculum.segments", curriculum.segments, MakeIntegerType(1, kMillion), kLaterStages,
                 "Defines the stages: the maximum number of segments per sample, N, in each."),
    DeclareField("curriculum.mixed", curriculum.mixed, MakeBoolType(), kFixed,
                 "Samples have from 1 to N segments; false gives exactly N."),
    DeclareField("curriculum.min_fraction", curriculum.min_fraction, fraction, kFixed,
                 "With mixed lengths, a sample has at least this fraction of N segments."),
    DeclareField("curriculum.tasks", curriculum.tasks, WithKeyword(make_task_mix_type("tasks such as qa1-qa5 or, in a list, 'qa1:2,qa4'"), "all", {}), kLaterStages,
                 "The subset of data.tasks that a stage trains on, optionally with its own weights."),
    DeclareField("curriculum.decoys", curriculum.decoys, MakeRealType(0, 0.5), kLaterStages,
                 "The probability, per noise token of a training sample, of substituting a fragment of a story statement as a distractor."),
    DeclareField("curriculum.symbols", curriculum.symbols, MakeOptionalType(MakeIntegerType(1, kMillion), "all"), kLaterStages,
                 "Limits a stage's samples to fewer digits or pairs than data.symbols and data.pairs allow."),
    DeclareField("curriculum.validate_every", curriculum.validate_every, MakeIntegerType(1, 1000 * kMillion), kFree,
                 "Steps between validations. Each stage also ends with one."),
    DeclareField("curriculum.validate_samples", curriculum.validate_samples, MakeIntegerType(1, kMillion), kFixed,
                 "Held-out questions per task in a validation."),
    DeclareLengthsField("curriculum.validate_lengths", curriculum.validate_lengths,
                 "Each validation also logs held-out scores at these lengths, which don't affect training. COUNT is the samples per task, curriculum.validate_samples by default."),
    DeclareField("curriculum.steps", curriculum.steps, MakeIntegerType(1, 1000 * kMillion), kFree,
                 "The maximum number of steps in a stage."),
    DeclareField("curriculum.promote_at", curriculum.promote_at, MakeOptionalType(WithKeyword(fraction, "never", kNever)), kFree,
                 "A stage ends early once every task's validation accuracy reaches this. auto is 0.98, except that the last stage never ends early."),
    DeclareField("curriculum.give_up_below", curriculum.give_up_below, fraction, kFree,
                 "The run ends after a stage whose best validation accuracy is below this."),
    DeclareField("curriculum.from_best", curriculum.from_best, MakeBoolType(), kFixed,
                 "Start each stage from the previous stage's best weights instead of its final weights."),

    DeclareField("train.batch", train.batch, MakeIntegerType(1, kMillion), kFixed,
                 "The global batch size: samples per step, over all ranks."),
    DeclareField("train.micro_batch", train.micro_batch, make_size_type(kMillion), kFree,
                 "The maximum number of samples that a rank computes at once."),
    DeclareField("train.optimizer", train.optimizer, MakeEnumType<OptimizerKind>(), kFixed,
                 "muon uses Muon for the transformer blocks' matrices, scaled to AdamW's update size, and AdamW for all other weights."),
    DeclareField("train.lr", train.lr, MakeOptionalType(MakeRealType(0, 10)), kLaterStages,
                 "The peak learning rate. auto is 1e-5 for full fine-tuning of a pretrained model, and otherwise 1e-3."),
    DeclareField("train.memory_lr", train.memory_lr, MakeOptionalType(MakeRealType(0, 10)), kLaterStages,
                 "The peak learning rate of the memory's weights. auto is train.lr."),
    DeclareField("train.freeze_backbone", train.freeze_backbone, MakeBoolType(), kLaterStages,
                 "In such a stage, only the memory's weights and an encoder's classifier head train."),
    DeclareField("train.warmup", train.warmup, MakeOptionalType(fraction), kLaterStages,
                 "The fraction of a stage's steps over which the learning rate rises from zero. auto is the optimizer's first 100 steps, or a tenth of a shorter stage."),
    DeclareField("train.decay", train.decay, fraction, kLaterStages,
                 "The final fraction of a stage's steps, over which the learning rate decays."),
    DeclareField("train.decay_to", train.decay_to, fraction, kFixed,
                 "The learning rate after the decay, as a fraction of train.lr."),
    DeclareField("train.weight_decay", train.weight_decay, MakeRealType(0, 10), kFixed,
                 "Decoupled weight decay, applied to all weights."),
    DeclareField("train.beta1", train.beta1, MakeRealType(0, 0.999999), kFixed, "AdamW's decay of the first moment."),
    DeclareField("train.beta2", train.beta2, MakeRealType(0, 0.999999), kFixed, "AdamW's decay of the second moment."),
    DeclareField("train.clip", train.clip, WithKeyword(MakeRealType(0, 1e9), "never", 0.0), kFixed,
                 "The maximum gradient norm. A larger gradient is scaled down to it."),
    DeclareField("train.restart_optimizer", train.restart_optimizer, MakeBoolType(), kFixed,
                 "Reset the optimizer state at the start of each stage."),
    DeclareField("train.deterministic", train.deterministic, MakeBoolType(), kFree,
                 "On GPUs, use slower kernels whose results are bit-reproducible. CPU results always are."),
    DeclareField("train.memory_dropout", train.memory_dropout, MakeRealType(0, 0.9), kLaterStages,
                 "The dropout probability for the memory that a segment writes in training, with rmt or gated_rmt. Other memories ignore it."),
    DeclareField("train.bptt", train.bptt, MakeOptionalType(MakeIntegerType(1, kMillion), "full"), kFixed,
                 "Truncated backpropagation: detach the memory at this interval in segments, counted back from a sample's end."),
    DeclareField("train.replay", train.replay, MakeBoolOrAutoType(), kFree,
                 "Activation recomputation. true recomputes all segments, which uses the least memory. auto recomputes only those that don't fit."),
    DeclareField("train.replay_layers", train.replay_layers, MakeBoolOrAutoType(), kFree,
                 "Recompute each layer just before its backward pass, so that a segment holds only its layers' inputs. auto does so if nothing else fits, unless train.replay is false."),
    DeclareField("train.offload", train.offload, MakeBoolOrAutoType(), kFree,
                 "Keep the inputs that are saved for recomputation, such as memory states, in pinned host memory. auto does so on a GPU if they don't fit."),

    DeclareField("dist.pipeline", dist.pipeline, make_size_type(kMillion), kFree,
                 "The number of ranks over which one sample's segments are spread. Further ranks form data-parallel replicas."),
    DeclareField("dist.schedule", dist.schedule, MakeChoiceOrAutoType(MakeEnumType<PipelineSchedule>()), kFree,
                 "The pipeline schedule; docs/reference/distribution.md describes each."),
    DeclareField("dist.shard_optimizer", dist.shard_optimizer, MakeBoolOrAutoType(), kFree,
                 "Shard the optimizer state and update over the ranks (ZeRO-1)."),
    DeclareField("dist.shard_weights", dist.shard_weights, MakeBoolOrAutoType(), kFree,
                 "Also shard the layers' weights and gradients over the ranks (ZeRO-3), in full fine-tuning. auto does so if nothing else fits."),
    DeclareField("dist.profile", dist.profile, MakeChoiceOrAutoType(MakeEnumType<ProfileKind>()), kFree,
                 "The device that the planner assumes. auto is the type of the current device, which `baton plan` also times."),
    DeclareField("dist.memory_gib", dist.memory_gib, number_or_auto, kFree,
                 "The memory budget of a rank. auto is 85% of the GPU's memory, or two thirds of the rank's share of the host's."),
    DeclareField("dist.tflops", dist.tflops, number_or_auto, kFree,
                 "Overrides the profile's throughput of a rank in large GEMMs."),
    DeclareField("dist.link_gb_per_s", dist.link_gb_per_s, number_or_auto, kFree,
                 "Overrides the profile's bandwidth between ranks, in gigabytes per second."),

    DeclareField("dist.timeout", dist.timeout, MakeDurationType(1), kFree,
                 "The job ends if a rank sends no heartbeat, or no rank makes progress, for this long."),
    DeclareField("checkpoint.every", checkpoint.every, MakeIntervalType(), kFree,
                 "The interval between checkpoints. One is also saved at the end of a stage and at its best validation."),
    DeclareField("checkpoint.keep", checkpoint.keep, MakeIntegerType(1, kMillion), kFree,
                 "The number of newest checkpoints to keep, in addition to the best and the last of each stage."),

    DeclareField("eval.batch", eval.batch, make_size_type(kMillion), kFree,
                 "The maximum number of questions that a rank answers at once."),
    DeclareField("eval.max_answer", eval.max_answer, make_size_type(10000), kFree,
                 "Decoding stops after this many tokens, or after the target's length if that is greater. auto is 20 if there is a target, at least twice the length of a free-form one, and 1000 in ask, whose --max-tokens overrides it."),
    DeclareField("eval.prompt", eval.prompt, MakeChoiceOrAutoType(MakeEnumType<PromptStyle>()), kFree,
                 "In eval and ask, a marked question ends with the GEN token, and a plain one is continued to the end of the line. auto is plain for a pretrained backbone that Baton hasn't trained, and for a model that was trained only on text. With chat, ask puts the document and the question in a user's message; that is its auto for a model with a chat template, unless Baton trained it with GEN."),
  };
  // clang-format on
  fields.insert_range(std::ranges::find(fields, kIgnoredLayersKey, &ConfigField::key),
                      BindDeclaredMemoryFields(model.memory, fields));
  return fields;
}

bool ConfigField::IsUsedBy(const Config& config) const {
  return memory_kinds.empty() || std::ranges::any_of(memory_kinds, [&](const std::string& kind) {
           return config.model.memory.HasKind(kind);
         });
}

std::vector<ConfigField> BindStoredFields(Config& config) {
  std::vector<ConfigField> fields = BindFields(config);
  std::erase_if(fields, [&](const ConfigField& field) {
    return !field.IsUsedBy(config) ||
           (field.key == kIgnoredLayersKey && config.model.ignored_memory_layers.empty());
  });
  return fields;
}

}  // namespace baton
