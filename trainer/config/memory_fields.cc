#include "trainer/config/memory_fields.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <variant>

#include "base/logging.h"

namespace baton {
namespace {

using Texts = std::vector<std::string>;

// Each overload returns the type of a `key` whose default value is the second argument.
ValueType<bool> MakeKeyType(const MemoryKey&, bool) { return MakeBoolType(); }
ValueType<int64_t> MakeKeyType(const MemoryKey& key, int64_t) {
  return MakeIntegerType(std::llround(key.min), std::llround(key.max));
}
ValueType<double> MakeKeyType(const MemoryKey& key, double) {
  return MakeRealType(key.min, key.max);
}
ValueType<std::string> MakeKeyType(const MemoryKey& key, const std::string&) {
  return MakeChoiceType(key.choices);
}

template <typename T>
ConfigField BindMemoryKey(MemoryOptions& options, const MemoryKey& key, const T& default_value) {
  const ValueType<T> value_type = MakeKeyType(key, default_value);
  CHECK(value_type.parse(value_type.format(default_value)) == default_value)
      << "the default of the memory key '" << key.name << "' is not " << value_type.expected_values;
  const auto set = [&options, name = key.name, value_type](const Texts& texts) {
    if (texts.size() != 1) throw UserError("expected {}, not a list", value_type.expected_values);
    options.values[name] = ParseValue(value_type, texts[0]);
  };
  const auto get = [&options, name = key.name, value_type, default_value] {
    return Texts{value_type.format(options.values.contains(name) ? options.GetValue<T>(name)
                                                                 : default_value)};
  };
  return {.key = "model.memory." + key.name,
          .help = key.help,
          .change_policy = key.defines_model ? ChangePolicy::kModel : ChangePolicy::kFixed,
          .expected_values = value_type.expected_values,
          .set = set,
          .get = get};
}

struct DeclaredKey {
  MemoryKey key;
  Texts kinds;
};

// Returns one entry per key name. If several kinds declare it, its values are those that all of
// them accept, and its help has a sentence for each.
std::vector<DeclaredKey> MergeDeclarations() {
  std::vector<DeclaredKey> declared_keys;
  for (const std::string& kind : ListMemoryKinds()) {
    for (const MemoryKey& key : ListMemoryKeys(kind)) {
      // Keys are lower-cased when they are parsed, and a dot would start a section.
      CHECK(!key.name.empty() && key.name.find_first_not_of(
                                     "abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos)
          << kind << " declares the key '" << key.name << "'; use only a-z, 0-9 and _";
      const auto entry = std::ranges::find(declared_keys, key.name,
                                           [](const DeclaredKey& other) { return other.key.name; });
      if (entry == declared_keys.end()) {
        declared_keys.push_back({key, {kind}});
        continue;
      }
      MemoryKey& merged = entry->key;
      CHECK(merged.default_value == key.default_value)
          << entry->kinds.front() << " and " << kind << " declare model.memory." << key.name
          << " with different types or defaults: " << FormatMemoryValue(merged.default_value)
          << " and " << FormatMemoryValue(key.default_value);
      if (!merged.help.contains(key.help)) merged.help += " " + key.help;
      merged.min = std::max(merged.min, key.min);
      merged.max = std::min(merged.max, key.max);
      std::erase_if(merged.choices, [&](const std::string& choice) {
        return !std::ranges::contains(key.choices, choice);
      });
      merged.defines_model |= key.defines_model;
      entry->kinds.push_back(kind);
    }
  }
  return declared_keys;
}

}  // namespace

ValueType<std::string> MakeMemoryKindsType() {
  ValueType<std::string> value_type = MakeChoiceType(ListMemoryKinds());
  value_type.expected_values += "; one, or a list";
  value_type.parse = [parse_kind = value_type.parse](std::string_view text) {
    Texts kinds;
    for (const std::string_view part : SplitString(text, ',')) {
      const std::optional<std::string> kind = parse_kind(Trim(part));
      if (!kind) return kind;
      if (std::ranges::contains(kinds, *kind)) throw UserError("'{}' has {} twice", text, *kind);
      kinds.push_back(*kind);
    }
    if (kinds.size() > 1 && std::ranges::contains(kinds, "none"))
      throw UserError("'{}' combines none with a memory; leave none out", text);
    return kinds.empty() ? std::nullopt : std::optional(JoinStrings(kinds, ","));
  };
  return value_type;
}

ValueType<int64_t> MakeSinkCountType() {
  const ValueType<int64_t> count_type = MakeIntegerType(0, 4096);
  // A count goes first, because MakeBoolType() also accepts 1.
  const auto parse = [=](std::string_view text) {
    return count_type.parse(text).or_else([&] {
      return MakeBoolType().parse(text).transform(
          [](bool has_sink) { return has_sink ? kDefaultSinkCount : 0; });
    });
  };
  const auto format = [=](const int64_t& count) {
    return count == kDefaultSinkCount ? "true" : count_type.format(count);
  };
  return {count_type.expected_values + ", true, false", parse, format};
}

std::vector<ConfigField> BindDeclaredMemoryFields(MemoryOptions& options,
                                                  const std::vector<ConfigField>& builtin_fields) {
  std::vector<ConfigField> fields;
  for (const auto& [key, kinds] : MergeDeclarations()) {
    ConfigField& field = fields.emplace_back(std::visit(
        [&](const auto& default_value) { return BindMemoryKey(options, key, default_value); },
        key.default_value));
    CHECK(!std::ranges::contains(builtin_fields, field.key, &ConfigField::key))
        << kinds.front() << " declares " << field.key << ", which is a built-in key";
    field.memory_kinds = kinds;
  }
  return fields;
}

std::vector<std::string> DescribeUnusedMemoryKeys(Config config,
                                                  const std::set<std::string>& keys) {
  Texts messages;
  for (const ConfigField& field : BindFields(config)) {
    if (!keys.contains(field.key) || field.IsUsedBy(config)) continue;
    messages.push_back(std::format("{} needs model.memory.kind={}", field.key,
                                   JoinStrings(field.memory_kinds, " or ")));
  }
  return messages;
}

}  // namespace baton
