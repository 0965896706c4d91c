// The Python files of remote_code/, with which transformers runs an export. They are embedded in
// the program.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string_view>

#include "model/architecture.h"
#include "model/memory_options.h"

namespace baton {

struct PythonFile {
  const char* name;
  std::string_view source;
};

// Returns the files of BatonForCausalLM and BatonConfig.
std::span<const PythonFile> ListModelModuleFiles();
// Returns the file of BatonTokenizer.
PythonFile GetTokenizerModuleFile();

// Returns true if BatonForCausalLM computes the same function as Baton for this model.
bool IsSupportedByModelModule(const Architecture& backbone, const MemoryOptions& memory);

// Returns the fields of configuration_baton.py's ModuleOptions, for a supported model.
nlohmann::json MakeModuleOptions(const Architecture& backbone, const MemoryOptions& memory,
                                 int64_t segment_length);

}  // namespace baton
