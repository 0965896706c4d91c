// The entry point of `baton`, and of a program that links Baton to register its own memory.
#pragma once

namespace baton {

// Initializes logging and MPI, runs one command, and converts a failure into one message and an
// exit code. It exits the process instead of returning.
int Main(int argc, char** argv);

}  // namespace baton
