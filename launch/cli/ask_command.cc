// The arguments of `baton ask`.
#include "launch/cli/command_context.h"
#include "trainer/commands/ask.h"
#include "trainer/config/parse.h"
#include "trainer/config/value_types.h"

namespace baton {
namespace {

// Adds an option that accepts the spellings of a config value. `destination` must outlive
// `command`.
template <typename T>
void AddNumberOption(CLI::App* command, const std::string& name, const ValueType<T>& value_type,
                     auto& destination, const char* description) {
  const auto parse = [=, &destination](const std::string& text) {
    destination = ParseValue(value_type, text, name + ": ");
  };
  command->add_option_function<std::string>(name, parse, description)->type_name("NUMBER");
}

}  // namespace

void AddAskCommand(CLI::App& app, CommandContext& context) {
  CLI::App* ask = context.AddSettingsArgument(context.AddCommand(
      app, "ask", "Read a document of any length, and answer questions about it", "MODEL",
      kModelHelp,
      "  baton ask runs/two --context book.txt \"Where is Mary?\" \"Where is John?\"\n"
      "  zcat book.txt.gz | baton ask runs/two --context - --save book.h5\n"
      "  baton ask runs/two --memory book.h5 \"Where is Mary?\"\n"
      "  baton ask runs/chat \"Tell me a story.\" --temperature 0.7 --top-p 0.9 --max-tokens 300"));
  ask->get_option("SETTINGS")->description("Questions, and settings as key=value");
  const auto request = std::make_shared<AskRequest>();
  auto* context_option =
      ask->add_option("--context", request->context_path, "A text file, or - for standard input")
          ->check(ValidateNotEmpty);
  auto* memory_option =
      ask->add_option("--memory", request->memory_path, "What --save wrote, in place of a context")
          ->check(ValidateNotEmpty)
          ->excludes(context_option);
  ask->add_option("--save", request->save_path, "Write the memory of the context to this file")
      ->check(ValidateNotEmpty);
  ask->add_option("--system", request->system_message, "A chat model's system message")
      ->check(ValidateNotEmpty)
      ->excludes(memory_option);
  AddNumberOption(ask, "--temperature", MakeRealType(0, 100), request->temperature,
                  "Sample with this temperature; 0 takes the most probable token [0]");
  AddNumberOption(ask, "--top-p", MakeRealType(1e-9, 1), request->top_p,
                  "Sample from the fewest tokens whose probabilities add up to this [1]");
  AddNumberOption(ask, "--seed", MakeIntegerType(0, int64_t{1} << 53), request->seed,
                  "Makes sampling reproducible [random]");
  AddNumberOption(ask, "--max-tokens", MakeIntegerType(1, 100'000), request->max_tokens,
                  "End an answer after this many tokens [eval.max_answer]");
  CommandContext::AddJsonFlag(ask, request->json);
  ask->callback([&context, request] {
    request->model = context.input;
    for (const std::string& argument : context.overrides) {
      if (IsOverrideArgument(argument)) {
        request->overrides.push_back(argument);
      } else {
        request->questions.push_back(argument);
      }
    }
    RunAskCommand(context.world, *request);
  });
}

}  // namespace baton
