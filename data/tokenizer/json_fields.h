// Reads the fields of a tokenizer.json. An unsupported value is a std::invalid_argument with the
// name of the feature.
#pragma once

#include <cstdint>
#include <format>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "data/formats/unicode.h"
#include "data/tokenizer/tokenizer.h"

namespace baton::tokenizer_json {

using Json = nlohmann::json;

inline constexpr int64_t kMaxVocabSize = 1 << 22;

template <typename... Args>
[[noreturn]] void ThrowUnsupported(std::format_string<Args...> feature, Args&&... args) {
  throw std::invalid_argument(std::format(feature, std::forward<Args>(args)...));
}

// Returns true if `key` is present and its value is not null, false, zero or an empty string.
inline bool IsEnabled(const Json& object, const char* key) {
  const auto value = object.find(key);
  return value != object.end() && !value->is_null() && *value != false && *value != 0 &&
         *value != "";  // NOLINT(readability-container-size-empty): a JSON string is never empty()
}

inline void RejectIfEnabled(const Json& object, std::initializer_list<const char*> keys,
                            const char* owner) {
  for (const char* key : keys) {
    if (IsEnabled(object, key)) ThrowUnsupported("{}'s {}", owner, key);
  }
}

inline int32_t ParseTokenId(const Json& value) {
  const auto id = value.get<int64_t>();
  if (id < 0 || id >= kMaxVocabSize)
    ThrowUnsupported("the token id {}, outside the limits of 0 and {},", id, kMaxVocabSize - 1);
  return static_cast<int32_t>(id);
}

inline UnicodeTables GetUnicodeTables(TokenizerDialect dialect) {
  return dialect == TokenizerDialect::kLegacy ? UnicodeTables::kCurrent
                                              : UnicodeTables::kTokenizers;
}

}  // namespace baton::tokenizer_json
