#include "data/chat/template_signature.h"

#include <algorithm>
#include <array>
#include <format>

#include "base/digest.h"
#include "data/chat/dead_branches.h"

namespace baton {
namespace {

// Stands for the current date, so that the tokens don't depend on the day of a run or a resume.
constexpr std::string_view kFixedDate = "2024-07-26";

bool IsStringToken(TemplateTokens tokens) {
  return tokens.size() == 1 && tokens[0].starts_with(kStringMarker);
}

// Returns the operands of `expression` if it is a concatenation, and otherwise `expression`.
std::vector<TemplateTokens> SplitConcatenation(TemplateTokens expression) {
  // The operators that bind no tighter than +.
  for (const char* name :
       {",", "if", "or", "and", "not", "in", "==", "!=", "<", "<=", ">", ">=", "-"}) {
    if (SplitTokens(expression, name).size() > 1) return {expression};
  }
  return SplitTokens(expression, "+");
}

// Gives each output one operand, joins adjacent strings, and drops what never affects the output.
std::vector<TemplateTag> NormalizeOutputs(const std::vector<TemplateTag>& tags) {
  std::vector<TemplateTag> result;
  for (const TemplateTag& tag : tags) {
    if (!tag.is_output) {
      if (!tag.IsStatement("generation") && !tag.IsStatement("endgeneration"))
        result.push_back(tag);
      continue;
    }
    for (const TemplateTokens operand : SplitConcatenation(tag.tokens)) {
      if (!operand.empty() && operand[0] == "raise_exception") {
        result.push_back({true, {operand[0]}});
      } else if (IsStringToken(operand) && !result.empty() && result.back().is_output &&
                 IsStringToken(result.back().tokens)) {
        result.back().tokens[0].append(operand[0], 1);
      } else if (!IsStringToken(operand) || operand[0].size() > 1) {
        result.push_back({true, {operand.begin(), operand.end()}});
      }
    }
  }
  return result;
}

// If `tag` assigns a constant text to `variable`, removes that text from it and returns it.
std::optional<std::string> ExtractAssignedText(TemplateTag& tag, std::string_view variable,
                                               bool is_today_defined) {
  if (!tag.IsStatement("set") || tag.tokens.size() < 4 || tag.tokens[1] != variable ||
      tag.tokens[2] != "=")
    return std::nullopt;
  std::string text;
  for (const TemplateTokens operand : SplitTokens(std::span(tag.tokens).subspan(3), "+")) {
    if (IsStringToken(operand)) {
      text.append(operand[0], 1);
    } else if (is_today_defined && operand.size() == 1 && operand[0] == "today") {
      text += kFixedDate;
    } else {
      return std::nullopt;
    }
  }
  tag.tokens.resize(3);
  return text;
}

// If `tag` outputs a constant system turn in ChatML, replaces its content and returns that.
std::optional<std::string> ExtractChatMlSystemPrompt(TemplateTag& tag) {
  constexpr std::string_view kPrefix = "\"<|im_start|>system\n", kSuffix = "<|im_end|>\n";
  if (!tag.is_output || !IsStringToken(tag.tokens)) return std::nullopt;
  const TemplateToken token = tag.tokens[0];
  if (!token.starts_with(kPrefix) || !token.ends_with(kSuffix)) return std::nullopt;
  tag.tokens = {std::string(kPrefix), "default_system_prompt", std::string(kSuffix)};
  return token.substr(kPrefix.size(), token.size() - kPrefix.size() - kSuffix.size());
}

}  // namespace

std::optional<TemplateSignature> ComputeTemplateSignature(std::string_view text) {
  const auto tags = LexTemplate(text).and_then(RemoveDeadBranches);
  if (!tags) return std::nullopt;
  const std::vector<TemplateToken> today_definition = {"set", "today",      "=", "strftime_now",
                                                       "(",   "\"%Y-%m-%d", ")"};
  TemplateSignature signature;
  Digest digest;
  std::vector<TemplateTag> normalized = NormalizeOutputs(*tags);
  const bool is_today_defined =
      !normalized.empty() && !normalized[0].is_output && normalized[0].tokens == today_definition;
  // Only the first text of each kind is extracted, so any other remains part of the digest.
  for (TemplateTag& tag : std::span(normalized).subspan(is_today_defined ? 1 : 0)) {
    std::optional<std::string>& prompt = signature.default_system_prompt;
    for (const char* variable : {"default_system_message", "system_message"}) {
      if (!prompt) prompt = ExtractAssignedText(tag, variable, is_today_defined);
    }
    if (!prompt) prompt = ExtractChatMlSystemPrompt(tag);
    if (!signature.date) signature.date = ExtractAssignedText(tag, "date_string", is_today_defined);
    digest.Update(tag.is_output ? "{{" : "{%");
    for (const TemplateToken& token : tag.tokens)
      digest.Update(std::format("{}:{}", token.size(), token));
  }
  signature.digest = digest.FinalizeHex().substr(0, 16);
  return signature;
}

}  // namespace baton
