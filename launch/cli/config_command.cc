// The arguments of `baton config`.
#include "launch/cli/command_context.h"
#include "trainer/config/describe.h"

namespace baton {

void AddConfigCommand(CLI::App& app, CommandContext& context) {
  CLI::App* config = context.AddCommand(app, "config", "List every config key", nullptr, nullptr,
                                        "  baton config | grep memory");
  config->callback([&context] { context.Print(FormatConfigReference); });
}

}  // namespace baton
