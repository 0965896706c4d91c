// `baton export`: writes a checkpoint as a directory for another library. `baton import` reads each
// format back without settings.
#pragma once

#include <filesystem>
#include <string>

#include "trainer/config/enums.h"

namespace baton {

enum class ExportFormat { kTransformers, kPeft, kAuthors };

template <>
inline constexpr auto kEnumNames<ExportFormat> =
    std::to_array<EnumName<ExportFormat>>({{ExportFormat::kTransformers, "transformers"},
                                           {ExportFormat::kPeft, "peft"},
                                           {ExportFormat::kAuthors, "authors"}});

struct ExportRequest {
  ExportFormat format = ExportFormat::kTransformers;
  std::string base_name;  // For kPeft: the adapter's base model. Empty is model.pretrained.
};

// `model_path` is a checkpoint or run directory, and `output_directory` must be absent or empty.
// Throws a UserError if the format can't hold the model exactly.
void ExportModel(const std::filesystem::path& model_path, const ExportRequest& request,
                 const std::filesystem::path& output_directory);

}  // namespace baton
