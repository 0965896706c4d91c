// Signal handling, including the signals that make a run save a checkpoint and stop.
#pragma once

#include <atomic>

#include "dist/comm/rank_activity.h"

namespace baton {

// Called for every command. Restores the SIGHUP action that the process inherited, and ignores
// SIGXFSZ, so that a write past the file size limit fails with EFBIG instead of killing the
// process.
void InitializeSignals();

// Makes SIGUSR1, SIGTERM, the first SIGINT and, except under nohup, SIGHUP set the returned flag
// instead of terminating the process. Also ignores SIGPIPE, so that a write to a closed pipe fails
// with EPIPE.
const std::atomic<StopCause>& InstallStopSignalHandlers();

}  // namespace baton
