// Lets the Python tests call the library: `weights PATH` prints a line for each tensor, and
// `description NAME`, `all NAME` and `fetch NAME` print the model's directory, with progress on
// standard error.

#include <format>
#include <print>
#include <string_view>

#include "base/error.h"
#include "base/logging.h"
#include "model/hub/hub.h"
#include "tests/model/formats/element_bytes.h"

namespace baton {
namespace {

void RunProbeCommand(std::string_view command, const std::string& argument) {
  if (command == "weights") {
    for (const auto& [name, tensor] : ReadStateDict(argument)) {
      std::string hex_digits;
      for (const char byte : test::GatherElementBytes(tensor)) {
        hex_digits += std::format("{:02x}", static_cast<unsigned char>(byte));
      }
      std::println("{};{};{};{}", name, static_cast<int>(tensor.dtype), tensor.shape, hex_digits);
    }
    return;
  }
  const auto progress = [](std::string_view file, int64_t done_bytes, int64_t total_bytes) {
    if (done_bytes == total_bytes) std::println(stderr, "{} {}", file, total_bytes);
  };
  if (command == "fetch") {
    std::println("{}", FetchModel(argument, progress).string());
    return;
  }
  const ModelFiles requested_files =
      command == "all" ? ModelFiles::kAll : ModelFiles::kConfigAndTokenizer;
  std::println("{}", FindModel(argument, requested_files, progress).string());
}

}  // namespace
}  // namespace baton

// NOLINTNEXTLINE(bugprone-exception-escape): any other exception should fail the test.
int main(int argc, char** argv) {
  try {
    CHECK_EQ(argc, 3) << "expected a command and its argument";
    baton::RunProbeCommand(argv[1], argv[2]);
  } catch (const baton::UserError& error) {
    std::println(stderr, "{}", error.what());
    return 2;
  }
}
