// Translates the pattern of a Split pre-tokenizer from the syntax of Oniguruma, which Python's
// `tokenizers` uses, to that of PCRE2.
#pragma once

#include <string>
#include <string_view>

namespace baton {

// Accepts only constructs that are known to match the same text in both engines, and throws
// std::invalid_argument with the name of any other. For example, \p{Han}{,2} becomes
// \p{sc:Han}{0,2}.
std::string TranslateSplitPattern(std::string_view pattern);

}  // namespace baton
