// A backbone's hyperparameters. One transformer block (block.h) implements every family from them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// The transformers class of an encoder with a classification head.
inline constexpr const char* kBertClassifierClassName = "BertForSequenceClassification";

// Upper bounds of an Architecture's sizes and of its layer_count.
inline constexpr int64_t kMaxArchitectureSize = 1 << 24;
inline constexpr int64_t kMaxArchitectureLayerCount = 1024;

enum class HeadKind {
  kLanguageModel,  // Next-token logits at each scored token.
  kClassifier,     // A pooler and class logits, once per sample.
};

// The order of one sample's rows in a segment. packed_batch.h has a diagram.
enum class SegmentFraming {
  kPrefixTextSuffix,  // [memory prefix, text, memory suffix]
  // [CLS, memory prefix, SEP, text, SEP], with token type embeddings. The head reads CLS, and the
  // outputs at the prefix serve as those of the suffix.
  kClsSep,
};

enum class AttentionMask { kCausal, kBidirectional };

enum class NormPlacement {
  kPreNorm,   // x + sublayer(norm(x)), and a final norm after the last layer.
  kPostNorm,  // norm(x + sublayer(x)), and a norm after the embeddings.
};

// The hyperparameters that can differ between a backbone's layers.
struct LayerSpec {
  // A query attends to its own row and the window - 1 rows before it. 0 means no limit.
  int64_t window = 0;
  // RoPE inverse frequencies, one per rotated pair; empty with learned position embeddings.
  std::vector<double> rotary_frequencies;
  double rotary_scale = 1;  // Multiplies RoPE's cos and sin: YaRN's attention factor.

  bool operator==(const LayerSpec&) const = default;
};

struct Architecture {
  std::string family;  // BackboneFamily::name; see backbones/.
  int64_t layer_count = 0;
  int64_t hidden_size = 0;
  int64_t head_count = 0;
  int64_t kv_head_count = 0;  // Below head_count for grouped-query attention.
  int64_t head_dim = 0;
  int64_t intermediate_size = 0;
  int64_t vocab_size = 0;
  int64_t max_position_count = 0;  // The maximum row count of one sample in a segment.
  bool uses_rms_norm = false;      // RMSNorm instead of LayerNorm.
  double norm_epsilon = 1e-5;
  double norm_weight_offset = 0;       // Every norm multiplies by norm_weight_offset + weight.
  bool has_qk_norm = false;            // RMSNorm of each query and key head, before RoPE.
  bool has_sandwich_norms = false;     // Each sublayer's output has a norm too.
  bool has_gated_mlp = false;          // SwiGLU instead of GELU.
  bool uses_gelu_gate = false;         // A gated MLP's gate is the tanh GELU instead of SiLU.
  bool uses_exact_gelu = false;        // The erf form instead of the tanh approximation.
  bool has_parallel_residual = false;  // The MLP and attention both read the block's input.
  bool has_attention_bias = false;     // Of the QKV projection.
  bool has_attention_output_bias = false;
  bool has_mlp_bias = false;
  bool has_tied_head = true;   // The language-model head is the token embedding matrix.
  double embedding_scale = 1;  // Multiplies token embeddings, but not memory tokens.
  double attention_scale = 0;  // Multiplies attention scores. 0 means 1 / sqrt(head_dim).
  // The row of position 0 in the learned position embeddings, which have position_offset +
  // max_position_count rows.
  int64_t position_offset = 0;

  // The stored form of GetLayerSpec(): the RoPE of the layers without a window, and the spec of the
  // others. All layers have the same number of frequencies.
  std::vector<double> rotary_frequencies;
  double rotary_scale = 1;
  LayerSpec sliding_layer_spec;
  std::vector<int64_t> sliding_layers;  // Layer indices, ascending.

  int64_t eos_id = -1;           // The end-of-text token that training appends; -1 if unknown.
  std::vector<int64_t> eos_ids;  // Every token that ends generation; may omit eos_id.
  int64_t bos_id = -1;           // The token that a pretrained decoder's tokenizer prepends, or -1.
  bool has_legacy_tokenizer = false;  // Its tokenizer.json is in TokenizerDialect::kLegacy.
  std::string config_json;            // The equivalent Hugging Face config.json.

  // The stored flag from which the four parts below derive. Code should test the part that it
  // depends on.
  bool is_encoder = false;
  int64_t token_type_count = 0;
  int64_t cls_id = -1, sep_id = -1;       // For SegmentFraming::kClsSep.
  std::vector<std::string> class_names;   // Empty if config.json describes no classifier.
  bool has_numbered_classes = false;      // class_names is config.json's id2label, in id order.
  bool separates_empty_memory = false;    // SEP follows CLS even if the memory prefix is empty.
  bool has_pooler_input_dropout = false;  // The classifier has dropout before its pooler too.

  LayerSpec GetLayerSpec(int64_t layer) const;

  HeadKind head_kind() const {
    return is_encoder ? HeadKind::kClassifier : HeadKind::kLanguageModel;
  }
  SegmentFraming segment_framing() const {
    return is_encoder ? SegmentFraming::kClsSep : SegmentFraming::kPrefixTextSuffix;
  }
  AttentionMask attention_mask() const {
    return is_encoder ? AttentionMask::kBidirectional : AttentionMask::kCausal;
  }
  NormPlacement norm_placement() const {
    return is_encoder ? NormPlacement::kPostNorm : NormPlacement::kPreNorm;
  }
};

// The sizes that a user configures for a new backbone. An empty one selects the family's default,
// but MakeArchitecture() requires vocab_size.
struct BackboneShape {
  std::optional<int64_t> layer_count;
  std::optional<int64_t> hidden_size;
  std::optional<int64_t> head_count;
  std::optional<int64_t> kv_head_count;
  std::optional<int64_t> intermediate_size;
  std::optional<int64_t> vocab_size;
};

// A BackboneShape after the defaults that all families share.
struct ResolvedBackboneShape {
  int64_t layer_count = 0;
  int64_t hidden_size = 0;
  int64_t head_count = 0;
  int64_t kv_head_count = 0;
  std::optional<int64_t> intermediate_size;  // Its default depends on the family.
};

// Throws a UserError unless the sizes and token ids are within the limits and consistent.
void ValidateArchitecture(const Architecture& architecture);

// Convert to and from the JSON that checkpoints store. Parsing migrates earlier versions.
std::string SerializeArchitecture(const Architecture& architecture);
Architecture ParseArchitecture(std::string_view text);

// The remaining functions depend on the family, and are defined in backbones/registry.cc.

// Describes a backbone that is trained from scratch. `max_row_count` is the segment length plus the
// memory and framing rows, which learned position embeddings must cover.
Architecture MakeArchitecture(std::string_view family, const BackboneShape& shape,
                              int64_t max_row_count);

// Reads a Hugging Face config.json as transformers does, and the EOS ids of a
// generation_config.json in the same directory. Throws a UserError that names any setting that the
// block cannot reproduce.
Architecture ReadArchitecture(const std::filesystem::path& config_path);

// Returns true if transformers would build `architecture` from its config_json. This can be false
// for an old checkpoint, whose config.json was parsed by other rules.
bool MatchesConfigJson(const Architecture& architecture);

// Returns the eos_token_id that transformers writes into config.json if the model's author sets
// none, or -1 if the family has no default.
int64_t GetDefaultEosId(const Architecture& architecture);

// Returns the transformers class of an encoder with a classification head.
std::string GetClassifierClassName(const Architecture& architecture);

}  // namespace baton
