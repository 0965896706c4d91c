#include "data/needles/needle_problems.h"

#include <algorithm>
#include <format>
#include <set>
#include <utility>

namespace baton {
namespace {

constexpr int64_t kMaxPassKey = 50'000;
constexpr size_t kVariableNameLength = 5;
// The example's value and names are shorter than a problem's, so they never equal those.
constexpr std::string_view kExampleValue = "4826";
constexpr std::string_view kExampleNames = "QXB MJD ZOK FWU HPY";

NeedleProblem DrawPasskeyProblem(ValueSplit split, Rng& rng) {
  const std::string pass_key =
      DrawValueInSplit(split, [&] { return std::to_string(rng.NextInt(1, kMaxPassKey)); });
  return {
      .instruction = "The text below hides a pass key. Memorize it.\n",
      .chains = {{std::format("The pass key is {0}. Remember it. {0} is the pass key.", pass_key)}},
      .question = "What is the pass key?",
      .answer_prefix = " The pass key is",
      .expected_items = {pass_key}};
}

NeedleProblem MakeMultikeyProblem(const NeedleList& needles, int64_t needle_count) {
  const std::string subject = std::format("special magic {} for {} mentioned in the provided text",
                                          needles.value_name(), needles.GetKey(0));
  NeedleProblem problem{
      .instruction = std::format("The text below hides special magic {}s. Memorize them.\n",
                                 needles.value_name()),
      .question = std::format("What is the {}?", subject),
      .answer_prefix = std::format(" The {} is", subject),
      .expected_items = {needles.GetValue(0)}};
  for (int64_t index = 0; index < needle_count; ++index)
    problem.chains.push_back({needles.FormatNeedle(index)});
  return problem;
}

// Returns the problem in which `value` passes through the variables `names` in order.
NeedleProblem MakeChainProblem(std::string_view value, std::vector<std::string> names) {
  std::vector<std::string> assignments = {std::format("VAR {} = {}", names[0], value)};
  for (size_t i = 1; i < names.size(); ++i)
    assignments.push_back(std::format("VAR {} = VAR {}", names[i], names[i - 1]));
  const size_t name_count = names.size();
  return {
      .instruction = "The text below hides variable assignments. Keep track of them.\n",
      .chains = {std::move(assignments)},
      .question = std::format(
          "Question: Find all variables that are assigned the value {} in the text above.", value),
      .answer_prefix = std::format(
          " Answer: According to the chain(s) of variable assignment in the text above, {} "
          "variables are assigned the value {}, they are:",
          name_count, value),
      .expected_items = std::move(names)};
}

std::string FormatSolvedExample(int64_t hop_count) {
  const NeedleProblem example = MakeChainProblem(
      kExampleValue, std::ranges::to<std::vector<std::string>>(SplitString(kExampleNames, ' ') |
                                                               std::views::take(hop_count + 1)));
  return std::format("{}{}\n{}{} {}\n\n", example.instruction, JoinStrings(example.chains[0], "\n"),
                     example.question, example.answer_prefix,
                     JoinStrings(example.expected_items, " "));
}

NeedleProblem DrawVariablesProblem(const DataOptions& options, ValueSplit split, bool has_example,
                                   Rng& rng) {
  std::set<std::string> used_strings;
  const auto draw_unused = [&](const auto& draw) {
    std::string drawn = draw();
    while (!used_strings.insert(drawn).second) drawn = draw();
    return drawn;
  };
  const auto draw_name = [&] {
    std::string name(kVariableNameLength, 'A');
    for (char& letter : name) letter = static_cast<char>(rng.NextInt('A', 'Z'));
    return name;
  };
  const auto draw_value = [&] {
    return DrawValueInSplit(split, [&] { return std::to_string(rng.NextInt(10'000, 99'999)); });
  };
  const auto draw_chain_problem = [&] {
    std::vector<std::string> names(options.hop_count + 1);
    for (std::string& name : names) name = draw_unused(draw_name);
    return MakeChainProblem(draw_unused(draw_value), std::move(names));
  };
  NeedleProblem problem = draw_chain_problem();
  while (std::ssize(problem.chains) < options.chain_count)
    problem.chains.push_back(std::move(draw_chain_problem().chains[0]));
  if (has_example) problem.instruction.insert(0, FormatSolvedExample(options.hop_count));
  return problem;
}

}  // namespace

NeedleProblem DrawNeedleProblem(std::string_view task, const DataOptions& options, ValueSplit split,
                                const NeedleList& needles, bool has_example, Rng& rng) {
  if (task == "passkey") return DrawPasskeyProblem(split, rng);
  if (task == "multikey") return MakeMultikeyProblem(needles, options.needle_count);
  return DrawVariablesProblem(options, split, has_example, rng);
}

}  // namespace baton
