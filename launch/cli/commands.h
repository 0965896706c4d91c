// Parses the command line and dispatches to a command.
#pragma once

#include "dist/world/world.h"
#include "trainer/store/stop_listener.h"

namespace baton {

// Runs the command that `argv` names and returns its exit code. Invalid arguments are a UserError.
ExitCode RunCommand(const World& world, const StopOptions& stop_options, int argc, char** argv);

}  // namespace baton
