// The arguments of `baton fetch`.
#include "launch/cli/command_context.h"
#include "trainer/commands/fetch.h"

namespace baton {

void AddFetchCommand(CLI::App& app, CommandContext& context) {
  CLI::App* fetch = context.AddCommand(
      app, "fetch", "Download a model or data from the Hugging Face hub, and print its directory",
      "NAME", "A model's hub name, babilong, babilong-1k, pg19, or datasets/OWNER/NAME",
      "  baton fetch openai-community/gpt2\n"
      "  baton eval runs/two --file \"$(baton fetch babilong --tasks qa1 --lengths 4k,32k)\"\n"
      "  baton fetch pg19 --files 'data/train-00000*' --files 'data/test*'");
  const auto request = std::make_shared<FetchRequest>();
  fetch->add_option("--tasks", request->tasks, "Only these tasks' files")->check(ValidateNotEmpty);
  fetch->add_option("--lengths", request->lengths, "Only these lengths' files")
      ->check(ValidateNotEmpty);
  fetch->add_option("--files", request->patterns, "Only paths that match this pattern; repeatable")
      ->allow_extra_args(false)
      ->check(ValidateNotEmpty);
  fetch->callback([&context, request] {
    request->name = context.input;
    context.Print([&] { return FetchFromHub(*request).string() + "\n"; });
  });
}

}  // namespace baton
