// Answers a needle task's question from the decoded prompt alone, sharing no code with
// data/needles.
#pragma once

#include <map>
#include <ranges>
#include <regex>
#include <string>

#include "tests/data/support.h"

namespace baton::test {

struct NeedleSolution {
  std::string answer;
  std::string deciding_fact;  // The last statement that the answer depends on.
  int64_t statement_count = 0;
};

// Fails the test if a key or variable is defined twice, or if the answer is not unique.
inline NeedleSolution SolveNeedlePrompt(const std::string& prompt) {
  static const std::regex pass_key(R"(The pass key is (\d+)\. Remember it\. \1 is the pass key\.)");
  static const std::regex needle(R"(One of the special magic \w+ for (\S+) is: ([-\w]+)\.)");
  static const std::regex assignment(R"(VAR ([A-Z]{5}) = (?:VAR ([A-Z]{5})|(\d{5})))");
  static const std::regex query(R"((?:for|value) (\S+) (?:mentioned|in the text above))");
  const std::string question = prompt.substr(prompt.rfind('\n'));
  const bool asks_pass_key = question.contains("pass key");
  const bool asks_variables = question.contains("variables");
  std::smatch query_match;
  EXPECT_EQ(std::regex_search(question, query_match, query), !asks_pass_key) << question;
  const std::string queried = asks_pass_key ? "" : query_match.str(1);

  NeedleSolution solution;
  std::map<std::string, std::string> values;
  const std::regex& statement = asks_pass_key ? pass_key : asks_variables ? assignment : needle;
  for (std::sregex_iterator it(prompt.begin(), prompt.end(), statement), end; it != end; ++it) {
    const std::smatch& match = *it;
    const std::string key = asks_pass_key ? "" : match.str(1);
    std::string value = match.str(asks_pass_key ? 1 : 2);
    if (asks_variables) value = match[2].matched ? values.at(value) : match.str(3);
    EXPECT_TRUE(values.emplace(key, value).second) << "a second definition: " << match.str();
    ++solution.statement_count;
    if ((asks_variables ? value : key) != queried) continue;
    solution.answer += (solution.answer.empty() ? "" : " ") + (asks_variables ? key : value);
    solution.deciding_fact = match.str();
  }
  if (!asks_variables) {
    EXPECT_EQ(std::ranges::count(values | std::views::values, solution.answer), 1);
  }
  return solution;
}

}  // namespace baton::test
