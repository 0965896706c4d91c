// Copies a run as it was at an earlier checkpoint, for a run that trains identically up to there.
#pragma once

#include "trainer/config/config.h"
#include "trainer/store/run_directory.h"

namespace baton {

// Makes `destination`, which must not have started, a run of `config` that stopped at
// `checkpoint_path`. That is a validated checkpoint of `source`, and `best_path` is the one of its
// best step, or empty if it has none. `source` may be running. Its train.log is not copied. If this
// throws or the process is killed, `destination` has either not started or can be resumed.
void CopyRun(const RunDirectory& source, const std::filesystem::path& checkpoint_path,
             const std::filesystem::path& best_path, const Config& config,
             const RunDirectory& destination);

}  // namespace baton
