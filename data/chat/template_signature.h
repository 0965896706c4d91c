// The identity of a chat template. Two templates have the same digest only if they are the same
// program, apart from:
//
//   - comments, quotes, m['role'] for m.role, whitespace that isn't output, and {% generation %};
//   - how the output is divided among plain text, {{ }} tags and the operator +;
//   - dead branches (dead_branches.h), and the messages of raise_exception;
//   - the default system prompt and date, which are returned instead.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton {

struct TemplateSignature {
  std::string digest;  // 16 hexadecimal digits.
  std::optional<std::string> default_system_prompt;
  std::optional<std::string> date;  // Llama 3.1's default date_string.
};

// Returns std::nullopt for a malformed template.
std::optional<TemplateSignature> ComputeTemplateSignature(std::string_view text);

}  // namespace baton
