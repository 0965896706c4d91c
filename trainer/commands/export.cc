#include "trainer/commands/export.h"

#include <ATen/Parallel.h>

#include <format>

#include "base/staged_files.h"
#include "kernels/runtime/platform.h"
#include "model/formats/readers.h"
#include "model/io/authors_export.h"
#include "model/io/exported_weights.h"
#include "model/io/peft_export.h"
#include "model/io/peft_modules.h"
#include "model/io/settings_file.h"
#include "trainer/commands/peft_base.h"
#include "trainer/setup/exported_model.h"
#include "trainer/store/checkpoint.h"
#include "trainer/store/run_directory.h"
#include "trainer/ui/log.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// What the writer of each format needs. Each returns a sentence on how to load its result.
struct ExportJob {
  ModelSetup setup;
  ExportSource source;
  fs::path staging_directory;
  std::string output_directory;  // For messages.
};

// Returns the files of all formats, so that any export cleans up after any killed one. The two
// configs are committed last, so that a reader never mistakes a partial export for a model.
std::vector<std::string> ListExportFileNames() {
  std::vector<std::string> names = {"model.safetensors",    "pytorch_model.bin",
                                    kPeftWeightsFileName,   kMemoryWeightsFileName,
                                    kWrapperConfigFileName, kSettingsFileName};
  names.append_range(ListExportedTextFileNames());
  names.emplace_back(kPeftConfigFile);
  return names;
}

std::string WriteTransformersFormat(const ExportJob& job) {
  const ModelSpec spec = job.setup.spec();
  const ExportedModel model = DescribeExportedModel(job.setup);
  WriteSafetensors(job.staging_directory / "model.safetensors", job.source,
                   MakeMergingConverter(spec, GetCellLayout(spec.memory.kind)));
  WriteExportedTextFiles(model, job.staging_directory);
  if (model.transformers_class == TransformersClass::kNone)
    return "transformers has no class that computes this model, and refuses it";
  return std::format(
      "transformers loads it with AutoModelFor{}.from_pretrained(\"{}\"{})",
      spec.backbone.head_kind() == HeadKind::kClassifier ? "SequenceClassification" : "CausalLM",
      job.output_directory,
      model.transformers_class == TransformersClass::kRemoteCode ? ", trust_remote_code=True" : "");
}

std::string WritePeftFormat(const ExportJob& job, const std::string& requested_base) {
  const ModelSpec spec = job.setup.spec();
  if (spec.tuning.kind != TuningKind::kLora) {
    throw UserError(
        "--format peft holds only a LoRA update, and this model has model.tuning.kind={}",
        GetEnumName(spec.tuning.kind));
  }
  const std::string digest = DigestFrozenWeights(spec, job.source.read_stored_weight);
  PeftBase base;
  try {
    base = OpenPeftBase(requested_base.empty() ? job.setup.config.model.pretrained : requested_base,
                        spec);
    RequireBaseDigest(base, spec, digest);
  } catch (const UserError& error) {
    throw UserError(
        "{}\nAn adapter needs the plain model that the run froze: name that with --base, or use "
        "--format transformers, which includes it.",
        error.what());
  }
  const ExportedModel model = DescribeExportedModel(job.setup);
  WritePeftAdapter(spec, job.source, base.name, base.directory, job.staging_directory);
  WriteSettingsFile(model, digest, job.staging_directory);
  if (model.transformers_class != TransformersClass::kBackbone) {
    Log("warning: peft alone applies only the LoRA update, without this model's {}, and so "
        "computes other outputs; `baton import` restores the whole model from the files beside the "
        "adapter",
        spec.memory.kind != "none" ? spec.memory.kind + " memory"
        : spec.memory.has_window   ? "window"
                                   : "input format");
  }
  const bool is_classifier = spec.backbone.head_kind() == HeadKind::kClassifier;
  return std::format(
      "peft loads it onto {} with AutoPeftModelFor{}.from_pretrained(\"{}\"{})", base.name,
      is_classifier ? "SequenceClassification" : "CausalLM", job.output_directory,
      is_classifier ? std::format(", num_labels={}", spec.backbone.class_names.size()) : "");
}

std::string WriteAuthorsFormat(const ExportJob& job) {
  const ModelSpec spec = job.setup.spec();
  std::string instructions = DescribeAuthorsLoading(spec);
  ExportedModel model = DescribeExportedModel(job.setup);
  WriteSettingsFile(model, /*base_digest=*/"", job.staging_directory);
  // Their classes build the backbone from its own config.json, which also selects the tokenizer's
  // class.
  model.transformers_class = TransformersClass::kBackbone;
  WriteExportedTextFiles(model, job.staging_directory);
  WriteAuthorsModel(spec, job.source, job.staging_directory);
  return instructions;
}

}  // namespace

void ExportModel(const fs::path& model_path, const ExportRequest& request,
                 const fs::path& output_directory) {
  if (!request.base_name.empty() && request.format != ExportFormat::kPeft)
    throw UserError("--base needs --format peft; the other formats include the backbone");
  InitializeKernels(at::get_num_threads());  // With malloc, the streamed tensors would fragment.
  const Checkpoint checkpoint(FindCheckpoint(model_path));
  StagedFiles files(output_directory, ListExportFileNames());
  files.Prepare(/*requires_empty=*/true);
  ExportJob job{checkpoint.ReadModelSetup(),
                {checkpoint.MakeSource()},
                files.GetStagedPath(""),
                output_directory};
  job.source.is_fp64 = job.setup.config.precision == Precision::kFp64;
  const std::string instructions =
      request.format == ExportFormat::kPeft      ? WritePeftFormat(job, request.base_name)
      : request.format == ExportFormat::kAuthors ? WriteAuthorsFormat(job)
                                                 : WriteTransformersFormat(job);
  files.Commit();
  Log("wrote {}, which `baton import` reads back with its settings; {}", job.output_directory,
      instructions);
}

}  // namespace baton
