// Defaults that depend on other keys, and the defaults of older releases that stored runs keep.
#pragma once

#include <string>
#include <vector>

#include "trainer/config/config.h"

namespace baton {

// The value of model.segment = auto, unless a pretrained backbone has fewer positions.
inline constexpr int64_t kDefaultSegmentLength = 512;
// The value of model.arch = auto without model.pretrained.
inline constexpr const char* kDefaultBackboneFamily = "gpt2";

// Derives data.tasks, data.join_documents and model.memory.rescale from other keys, unless they are
// set explicitly.
// Throws a UserError if model.tuning.targets names layers, and model.tuning.kind is not lora.
void ResolveDependentDefaults(Config& config);

// Throws a UserError if data.text or data.records names data that no task reads. A path that is the
// same in `stored` is exempt.
void CheckDataPathsAreUsed(const Config& config, const Config* stored = nullptr);

// Parses the config of a checkpoint or a run directory. A key that the writing release lacked gets
// the value that reproduces that release's behavior. `source_name` prefixes error messages.
Config ParseStoredConfig(const std::string& yaml, const std::string& source_name);

// Gives each key that `config` does not set explicitly its default of Baton 0.5.0, except for
// model.tuning.targets: see ApplyLegacyLoraTargets(), and legacy_memory.h for the memory.
void ApplyLegacyDefaults(Config& config);

// Returns the model.tuning.targets that gives the LoRA from before this key existed.
std::vector<std::string> GetLegacyLoraTargets();

// With LoRA, sets model.tuning.targets to GetLegacyLoraTargets(), unless it is set explicitly.
void ApplyLegacyLoraTargets(Config& config);

// Sets data.join_documents, as in the releases before this key existed, unless it is set
// explicitly.
void ApplyLegacyJoinedDocuments(Config& config);

// Whether a job continues a stored run, or starts a new run from its checkpoint.
enum class Continuation { kResume, kBranch };

// Adjusts `requested` so that the command that started the run `stored` also resumes it. A key that
// is not set explicitly keeps its default of Baton 0.5.0 if `stored` has that value, and
// model.segment = auto keeps the stored length. A branch keeps only model.segment, the keys of
// InheritModelKeys() and, if it shares a corpus with its parent, data.version and
// data.join_documents. The stored memory's defaults (legacy_memory.h and model.memory.rescale)
// don't apply to another kind that a branch attaches.
void KeepStoredDefaults(const Config& stored, Continuation continuation, Config& requested);

}  // namespace baton
