#include "data/chat/dead_branches.h"

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace baton {
namespace {

// A template that assigns one of these variables keeps the assignment, and so is not recognised
// unless a known template has it too.
constexpr auto kTrueConditions = std::to_array<std::string_view>(
    {"tools is defined", "tools is none", "add_generation_prompt is defined",
     "message . content is defined", "message . content is string",
     "messages [ 0 ] . content is string"});
constexpr auto kFalseConditions = std::to_array<std::string_view>(
    {"tools", "tools is not none", "custom_tools is defined", "builtin_tools is defined",
     "enable_thinking is defined", "message . tool_calls", "message . tool_calls is defined",
     "\"tool_calls in message", "message . role == \"tool", "message . role == \"tool_calls",
     "message . role == \"tool_results", "message . role == \"ipython"});

// Bounds the recursion over a condition.
constexpr size_t kMaxConditionTokens = 256;

// Returns `tokens` without the parentheses that enclose all of them.
TemplateTokens RemoveParentheses(TemplateTokens tokens) {
  // At depth 0, the first ")" is the one that matches the first "(".
  while (tokens.size() > 2 && tokens.size() <= kMaxConditionTokens && tokens[0] == "(" &&
         SplitTokens(tokens, ")")[0].size() == tokens.size() - 1)
    tokens = tokens.subspan(1, tokens.size() - 2);
  return tokens;
}

// Returns the value of `condition` if it is the same for all chats.
std::optional<bool> FindConstantValue(TemplateTokens condition) {
  condition = RemoveParentheses(condition);
  if (condition.empty() || condition.size() > kMaxConditionTokens ||
      SplitTokens(condition, "if").size() > 1 || SplitTokens(condition, ",").size() > 1)
    return std::nullopt;
  for (const auto& [name, deciding_value] : {std::pair("or", true), {"and", false}}) {
    const std::vector<TemplateTokens> operands = SplitTokens(condition, name);
    if (operands.size() == 1) continue;
    std::optional<bool> result = !deciding_value;
    for (const TemplateTokens operand : operands) {
      const std::optional<bool> value = FindConstantValue(operand);
      if (value == deciding_value) return value;
      if (!value) result.reset();
    }
    return result;
  }
  if (condition[0] == "not")
    return FindConstantValue(condition.subspan(1)).transform([](bool value) { return !value; });
  const std::string text = JoinStrings(condition, " ");
  if (std::ranges::contains(kTrueConditions, text)) return true;
  if (std::ranges::contains(kFalseConditions, text)) return false;
  return std::nullopt;
}

// An open `if` or `for` statement.
struct OpenBlock {
  bool is_loop = false;
  bool is_live = false;      // Its current branch is kept.
  bool is_decided = false;   // No later branch can run.
  bool is_retained = false;  // Its opening tag is in the result.
};

// Enters the branch that an `if`, `elif` or `else` tag starts.
void EnterBranch(const TemplateTag& tag, OpenBlock& block, std::vector<TemplateTag>& result) {
  const TemplateTokens condition = RemoveParentheses(std::span(tag.tokens).subspan(1));
  const std::optional<bool> value = tag.IsStatement("else") ? true : FindConstantValue(condition);
  block.is_live = !block.is_decided && value != false;
  if (!block.is_live) return;
  if (value) {
    block.is_decided = true;
    if (block.is_retained) result.push_back({false, {"else"}});
  } else {
    result.push_back({false, {std::exchange(block.is_retained, true) ? "elif" : "if"}});
    result.back().tokens.append_range(condition);
  }
}

}  // namespace

std::optional<std::vector<TemplateTag>> RemoveDeadBranches(const std::vector<TemplateTag>& tags) {
  std::vector<TemplateTag> result;
  std::vector<OpenBlock> blocks;
  for (const TemplateTag& tag : tags) {
    const bool is_live = blocks.empty() || blocks.back().is_live;
    if (tag.IsStatement("if")) {
      EnterBranch(tag, blocks.emplace_back(OpenBlock{.is_decided = !is_live}), result);
    } else if ((tag.IsStatement("elif") || tag.IsStatement("else")) && !blocks.empty() &&
               !blocks.back().is_loop) {
      EnterBranch(tag, blocks.back(), result);
    } else if (tag.IsStatement("endif") || tag.IsStatement("endfor")) {
      if (blocks.empty() || blocks.back().is_loop != tag.IsStatement("endfor")) return std::nullopt;
      if (blocks.back().is_retained) result.push_back(tag);
      blocks.pop_back();
    } else {
      if (tag.IsStatement("for"))
        blocks.push_back({.is_loop = true, .is_live = is_live, .is_retained = is_live});
      if (is_live) result.push_back(tag);
    }
  }
  if (!blocks.empty()) return std::nullopt;
  return result;
}

}  // namespace baton
