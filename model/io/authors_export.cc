#include "model/io/authors_export.h"

#include <format>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "model/formats/json_file.h"
#include "model/io/armt_config.h"
#include "model/io/exported_weights.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr std::string_view kCellModelPrefix = "memory_cell.model.";

void RefuseForAuthorsIf(bool is_unsupported, std::string_view feature) {
  if (is_unsupported) throw UserError("the authors' classes can't compute {}", feature);
}

ExternalLayout ChooseArmtLayout(const ModelSpec& spec) {
  const MemoryOptions& memory = spec.memory;
  const MemorySpec memory_spec = GetMemorySpec(spec);
  const int64_t sink_count = memory_spec.token_counts.prefix;
  RefuseForAuthorsIf(sink_count > 1, std::format("model.memory.sink={}, only 1", sink_count));
  const bool has_all_layers =
      std::ssize(memory.ResolveLayers(spec.backbone.layer_count)) == spec.backbone.layer_count;
  if (!memory.normalizes_features) {
    for (const auto& [is_set, setting] :
         {std::pair(memory.has_window, "window=true"),
          {sink_count > 0, "sink=1"},
          {!has_all_layers, "layers"},
          {!GetArmtFlag(memory, "denominator"), "denominator=false"}}) {
      RefuseForAuthorsIf(is_set,
                         std::format("model.memory.{} with model.memory.normalize=false", setting));
    }
    return ExternalLayout::kArmtCell;
  }
  std::string cause = DescribeUnsupportedArmtBackbone(spec);
  if (cause.empty() && sink_count > 0 && !memory.has_window)
    cause = "the authors' class has model.memory.sink only with model.memory.window";
  if (cause.empty()) return ExternalLayout::kArmtModel;
  if (!memory.has_window && has_all_layers) return ExternalLayout::kArmtCell;
  throw UserError("model.memory.{} needs the authors' ARMTForCausalLM or its subclass, but {}",
                  memory.has_window ? "window" : "layers", cause);
}

json MakeWrapperConfig(const ModelSpec& spec) {
  const MemoryOptions& memory = spec.memory;
  json config = {{"repository", "booydar/recurrent-memory-transformer"},
                 {"commit", "5a3d072"},
                 {"module", "modeling_rmt.language_modeling"},
                 {"cell_class", "MemoryCell"},
                 {"cell_arguments", {{"num_mem_tokens", memory.token_count}}},
                 {"wrapper_class", "RecurrentWrapper"},
                 {"wrapper_arguments",
                  {{"segment_size", spec.segment_length}, {"segment_alignment", "left"}}}};
  if (memory.kind == "rmt") return config;
  // The commit decides whether the cell normalizes its features; no argument does.
  config.update({{"repository", "RodkinIvan/associative-recurrent-memory-transformer"},
                 {"commit", memory.normalizes_features ? "cfa30e3" : "aa145de"},
                 {"module", "modeling_amt.language_modeling"},
                 {"cell_class", "AssociativeMemoryCell"},
                 {"wrapper_class", "AssociativeRecurrentWrapper"}});
  json& arguments = config["cell_arguments"];
  arguments.update({{"d_mem", memory.key_dim},
                    {"layers_attr", GetLayersModulePath(spec.backbone)},
                    {"wrap_pos", false},
                    {"correction", GetArmtFlag(memory, "correction")}});
  // The earlier commit lacks these two arguments.
  if (memory.normalizes_features) {
    arguments.update({{"use_denom", GetArmtFlag(memory, "denominator")},
                      {"use_sink", GetMemorySpec(spec).token_counts.prefix > 0}});
  }
  return config;
}

// Only from_pretrained() renames GPT-NeoX's head, which is lm_head since transformers 5.
// AssociativeMemoryCell needs transformers 4, whose blocks return tuples.
std::string RenameHead(ExternalLayout layout, const std::string& name) {
  constexpr std::string_view kOldName = "embed_out.weight";
  if (layout == ExternalLayout::kArmtCell || !name.ends_with(kOldName)) return name;
  return name.substr(0, name.size() - kOldName.size()) + "lm_head.weight";
}

// Returns the other names of a wrapper's tensor `name`: the tied head's, or that in the list of
// blocks that AssociativeMemoryCell keeps.
std::vector<std::string> ListWrapperAliases(const ModelSpec& spec, ExternalLayout layout,
                                            const std::string& name) {
  const auto get_external_name = [&](const char* weight_name) {
    const WeightMapping mapping(spec.backbone, weight_name, layout);
    return mapping.prefix() + mapping.names().at(0);
  };
  if (spec.backbone.has_tied_head && name == get_external_name("tokens.weight"))
    return {RenameHead(layout, get_external_name("head.weight"))};
  const std::string layers_prefix =
      std::format("{}{}.", kCellModelPrefix, GetLayersModulePath(spec.backbone));
  if (layout != ExternalLayout::kArmtCell || !name.starts_with(layers_prefix)) return {};
  return {"memory_cell.layers." + name.substr(layers_prefix.size())};
}

}  // namespace

ExternalLayout ChooseAuthorsLayout(const ModelSpec& spec) {
  const MemoryOptions& memory = spec.memory;
  RefuseForAuthorsIf(memory.kind != "rmt" && memory.kind != "armt",
                     std::format("model.memory.kind={}, only rmt and armt", memory.kind));
  RefuseForAuthorsIf(spec.backbone.head_kind() != HeadKind::kLanguageModel,
                     std::format("RMT on the encoder {}, only on decoders", spec.backbone.family));
  RefuseForAuthorsIf(!MatchesConfigJson(spec.backbone),
                     "this backbone, since transformers builds another from its config.json");
  RefuseForAuthorsIf(memory.mask != MemoryMask::kCausal, "model.memory.mask=blocks");
  RefuseForAuthorsIf(memory.cache_length.has_value(), "model.memory.cache");
  if (memory.kind == "armt") return ChooseArmtLayout(spec);
  RefuseForAuthorsIf(memory.has_window, "model.memory.window=true with RMT");
  RefuseForAuthorsIf(memory.rescales_memory,
                     "model.memory.rescale=true: its factor depends on the input, so no weight can "
                     "absorb it. Train with model.memory.rescale=false");
  return ExternalLayout::kRmtCell;
}

std::string DescribeAuthorsLoading(const ModelSpec& spec) {
  if (ChooseAuthorsLayout(spec) == ExternalLayout::kArmtModel) {
    // The classes don't call post_init(), which from_pretrained() of transformers 5.27 requires.
    return std::format(
        "build the authors' {} from config.json, and load model.safetensors with "
        "safetensors.torch.load_model",
        GetArmtClassName(spec.memory));
  }
  const json config = MakeWrapperConfig(spec);
  const auto get_text = [&](const char* key) { return config[key].get<std::string>(); };
  return std::format(
      "build {}({}) of {} at commit {} from config.json and {}, and pass pytorch_model.bin to its "
      "load_state_dict",
      get_text("wrapper_class"), get_text("cell_class"), get_text("repository"), get_text("commit"),
      kWrapperConfigFileName);
}

void WriteAuthorsModel(const ModelSpec& spec, const ExportSource& source,
                       const std::filesystem::path& directory) {
  const ExternalLayout layout = ChooseAuthorsLayout(spec);
  const auto convert = [&, merge = MakeMergingConverter(spec, layout)](
                           const WeightSource& read_weight, const TensorSink& sink) {
    merge(read_weight, [&](const std::string& name, const at::Tensor& tensor) {
      sink(RenameHead(layout, name), tensor);
    });
  };
  json config;
  VisitJsonFile(directory / "config.json", kMaxConfigBytes,
                [&](json& backbone_config) { config = backbone_config; });
  config.erase("baton");
  if (layout == ExternalLayout::kArmtModel) {
    WriteSafetensors(directory / "model.safetensors", source, convert);
    WriteFileAtomically(directory / "config.json", FormatArmtConfig(spec, config));
    return;
  }
  WriteTorchSave(directory / "pytorch_model.bin", source, convert,
                 std::bind_front(ListWrapperAliases, spec, layout));
  WriteFileAtomically(directory / kWrapperConfigFileName, MakeWrapperConfig(spec).dump(2) + "\n");
  // The backbone's from_pretrained() would match no name, and return random weights.
  config["transformers_weights"] = "load-this-model-with-the-authors-wrapper.safetensors";
  WriteFileAtomically(directory / "config.json", config.dump(2) + "\n");
}

}  // namespace baton
