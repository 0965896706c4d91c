// The tokenizer files of an export.
#pragma once

#include <string>
#include <string_view>

#include "model/architecture.h"

namespace baton {

struct ExportedChatTemplate {
  std::string text;  // The Jinja source; empty for none.
  // The values of its variables of these names.
  std::string bos_token;
  std::string eos_token;
};

// Returns `tokenizer_json` with a post-processor that adds the architecture's BOS, or its CLS and
// SEP.
std::string FormatExportedTokenizer(std::string_view tokenizer_json,
                                    const Architecture& architecture);

// Returns true if AutoTokenizer would ignore the declared class for this model type, and build a
// tokenizer that differs from `tokenizer_json`. An auto_map entry in tokenizer_config.json prevents
// that. The module that it names must exist, but is imported only with trust_remote_code=True.
bool RequiresTokenizerModule(std::string_view tokenizer_json, const Architecture& architecture);

// Returns the tokenizer_config.json with which AutoTokenizer uses `tokenizer_json` unmodified.
std::string FormatExportedTokenizerConfig(std::string_view tokenizer_json,
                                          const Architecture& architecture,
                                          bool has_tokenizer_module,
                                          const ExportedChatTemplate& chat_template = {});

}  // namespace baton
