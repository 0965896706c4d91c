// Removes the parts of a template that no chat of Baton's reaches: those for tools, tool calls and
// content that is not a string. Published copies of one template often differ only there.
#pragma once

#include <optional>
#include <vector>

#include "data/chat/template_lexer.h"

namespace baton {

// Returns std::nullopt if the `if` and `for` statements of `tags` are not properly nested.
std::optional<std::vector<TemplateTag>> RemoveDeadBranches(const std::vector<TemplateTag>& tags);

}  // namespace baton
