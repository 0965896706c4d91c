// Access to the terminal that standard error is connected to, directly or through mpirun.
#pragma once

#include <string_view>

namespace baton {

// Returns the terminal's column count, or 0 if standard error is a file, a pipe or a dumb terminal.
int GetTerminalWidth();

// Writes `text` on the terminal's last line, where the next output overwrites it. An empty `text`
// clears the line.
void ShowStatusLine(std::string_view text);

}  // namespace baton
