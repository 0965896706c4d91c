// Serializes a struct under explicit JSON keys, so that renaming a member cannot change a stored
// format. Specialize kJsonFields<T> in the source file that reads and writes T:
//
//   template <>
//   constexpr auto kJsonFields<Layout> = std::tuple(JsonField("pipeline", &Layout::pipeline));
//
// Every key is required. A migration inserts the keys that an earlier release did not write.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <tuple>
#include <type_traits>

namespace baton {

template <typename Owner, typename Value>
struct JsonField {
  constexpr JsonField(const char* key, Value Owner::* member) : key(key), member(member) {}

  const char* key;
  Value Owner::* member;
};

template <typename T>
constexpr auto kJsonFields = nullptr;

template <typename T>
concept HasJsonFields = !std::is_null_pointer_v<std::remove_const_t<decltype(kJsonFields<T>)>>;

// Like json.get_to(value), but throws if `value` is an integer and `json` is a float.
template <typename Json, typename Value>
void ReadJsonValue(const Json& json, Value& value) {
  // A float would be cast, which is undefined outside the integer's range. get_ref throws for one.
  if (std::is_integral_v<Value> && json.is_number_float())
    json.template get_ref<const typename Json::number_integer_t&>();
  json.get_to(value);
}

// NOLINTBEGIN(readability-identifier-naming): nlohmann::json looks these two up by name.
template <typename Json, HasJsonFields T>
void to_json(Json& json, const T& value) {
  std::apply([&](const auto&... field) { ((json[field.key] = value.*field.member), ...); },
             kJsonFields<T>);
}

template <typename Json, HasJsonFields T>
void from_json(const Json& json, T& value) {
  std::apply(
      [&](const auto&... field) { (ReadJsonValue(json.at(field.key), value.*field.member), ...); },
      kJsonFields<T>);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace baton
