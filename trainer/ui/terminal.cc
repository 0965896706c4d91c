#include "trainer/ui/terminal.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <format>
#include <string>

#include "base/environment.h"

namespace baton {
namespace {

int GetColumnCount(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

int GetTerminalWidth() {
  if (GetEnvironmentVariable("TERM") == "dumb") return 0;
  if (GetEnvironmentVariable("OMPI_COMM_WORLD_RANK").empty()) return GetColumnCount(STDERR_FILENO);
  // Under mpirun, standard error is a pipe that the parent copies to its own standard error.
  const std::string launcher_stderr = std::format("/proc/{}/fd/2", getppid());
  std::error_code ignored;
  if (!std::filesystem::is_character_file(launcher_stderr, ignored)) return 0;
  const int descriptor = open(launcher_stderr.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) return 0;
  const int column_count = GetColumnCount(descriptor);
  close(descriptor);
  return column_count;
}

void ShowStatusLine(std::string_view text) {
  const int column_count = GetTerminalWidth();
  if (column_count == 0) return;
  // mpirun forwards only complete lines, so move the cursor up and print a newline instead of '\r'.
  const char* cursor_up = text.empty() ? "" : "\033[A\n";
  const std::string line = std::format("\033[K{}{}", text.substr(0, column_count - 1), cursor_up);
  std::fputs(line.c_str(), stderr);
}

}  // namespace baton
