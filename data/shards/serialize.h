// Converts trivially copyable values to and from bytes in the host's byte order.
#pragma once

#include <span>
#include <string_view>
#include <type_traits>

#include "base/logging.h"

namespace baton {

template <typename Value>
std::string_view ViewBytes(std::span<const Value> values) {
  static_assert(std::has_unique_object_representations_v<Value>, "Value must have no padding");
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename Value>
std::string_view ViewValueBytes(const Value& value) {
  return ViewBytes<Value>({&value, 1});
}

// Removes a Value from the start of `bytes`, and returns it.
template <typename Value>
Value ConsumeValue(std::string_view& bytes) {
  CHECK_GE(bytes.size(), sizeof(Value)) << "too few bytes for the value";
  Value value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(value));
  bytes.remove_prefix(sizeof(value));
  return value;
}

// Returns the Value at the start of `bytes`.
template <typename Value>
Value ParseValue(std::string_view bytes) {
  return ConsumeValue<Value>(bytes);
}

}  // namespace baton
