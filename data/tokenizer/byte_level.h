// GPT-2's byte-level alphabet, in which tokenizer.json writes each byte as a printable character.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace baton {

// Maps raw bytes to the alphabet: " the" becomes "Ġthe".
std::string EncodeByteLevel(std::string_view bytes);

// The inverse of EncodeByteLevel. Returns std::nullopt for a character outside the alphabet.
std::optional<std::string> DecodeByteLevel(std::string_view encoded);

}  // namespace baton
