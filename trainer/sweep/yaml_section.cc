#include "trainer/sweep/yaml_section.h"

#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/config/parse.h"

namespace baton {
namespace {

// The limit on the YAML nodes in one value. Aliases let a small file expand to any size.
constexpr int kMaxValues = 1000;

// A UserError whose message already starts with the file and line.
class LocatedError : public UserError {
  using UserError::UserError;
};

// Subtracts one node from `budget`, and throws UserError if none is left.
void ConsumeBudget(int& budget) {
  if (--budget < 0) throw UserError("it has more than the limit of {} values", kMaxValues);
}

// Returns `text` as a YAML scalar, in double quotes if it is empty or contains YAML syntax.
std::string QuoteIfNeeded(const std::string& text) {
  if (!text.empty() && text.find_first_of(",:#[]{}\"'") == std::string::npos) return text;
  YAML::Emitter emitter;
  emitter << YAML::DoubleQuoted << text;
  return emitter.c_str();
}

std::string ToFlowStyle(const YAML::Node& node, int& budget) {
  ConsumeBudget(budget);
  if (node.IsScalar()) return QuoteIfNeeded(node.Scalar());
  if (node.IsNull()) return R"("")";
  std::vector<std::string> parts;
  for (const auto& entry : node) {
    parts.push_back(node.IsMap() ? ToFlowStyle(entry.first, budget) + ": " +
                                       ToFlowStyle(entry.second, budget)
                                 : ToFlowStyle(entry, budget));
  }
  const std::string joined = JoinStrings(parts, ", ");
  return node.IsMap() ? "{" + joined + "}" : "[" + joined + "]";
}

using Entries = std::vector<std::pair<YAML::Node, YAML::Node>>;

// Appends the entries of `map` to `entries`, followed by those of the maps under its YAML merge key
// `<<`. A merged entry is skipped if its key is already present.
void AppendEntries(const YAML::Node& map, bool is_merged, int& budget, Entries& entries) {
  if (!map.IsMap()) throw UserError("<< takes a map, or a list of maps");
  std::vector<YAML::Node> merged;
  for (const auto& entry : map) {
    if (--budget < 0)
      throw UserError("anchors expand to more than the limit of {} entries", kMaxValues);
    const auto has_key = [&](const auto& other) {
      return ToLower(other.first.Scalar()) == ToLower(entry.first.Scalar());
    };
    if (entry.first.Scalar() != "<<") {
      if (!is_merged || std::ranges::none_of(entries, has_key))
        entries.emplace_back(entry.first, entry.second);
    } else if (entry.second.IsSequence()) {
      for (const YAML::Node& item : entry.second) merged.push_back(item);
    } else {
      merged.push_back(entry.second);
    }
  }
  for (const YAML::Node& other : merged) {
    budget -= 10;  // Bounds the recursion of a map that merges itself.
    AppendEntries(other, /*is_merged=*/true, budget, entries);
  }
}

}  // namespace

std::string ToFlowStyle(const YAML::Node& node) {
  int budget = kMaxValues;
  return ToFlowStyle(node, budget);
}

std::string JoinScalars(const YAML::Node& node) {
  int budget = kMaxValues;
  const auto get_text = [&](const YAML::Node& element) {
    if (element.IsMap() || element.IsSequence()) return ToFlowStyle(element, budget);
    ConsumeBudget(budget);
    return element.Scalar();  // Empty for null.
  };
  if (!node.IsSequence()) return get_text(node);
  ConsumeBudget(budget);
  std::vector<std::string> elements;
  for (const YAML::Node& element : node) elements.push_back(get_text(element));
  return JoinStrings(elements, ", ");
}

void ForEachEntry(const std::string& path, const YAML::Node& map,
                  const std::vector<std::string>& allowed_keys,
                  const std::function<void(const std::string&, const YAML::Node&)>& read_entry) {
  if (!map.IsMap())
    throw LocatedError("{}:{}: expected lines of the form 'key: value'", path, map.Mark().line + 1);
  Entries entries;
  int budget = kMaxValues + static_cast<int>(map.size());
  AppendEntries(map, /*is_merged=*/false, budget, entries);
  std::map<std::string, int> line_by_key;
  for (const auto& entry : entries) {
    const std::string key = ToLower(entry.first.Scalar());
    try {
      if (!allowed_keys.empty() && !std::ranges::contains(allowed_keys, key))
        throw UserError("unknown key; here are {}", JoinStrings(allowed_keys, ", "));
      const int line = entry.first.Mark().line + 1;
      if (const auto [first, is_new] = line_by_key.emplace(key, line); !is_new)
        throw UserError("it is set twice, on lines {} and {}", first->second, line);
      read_entry(key, entry.second);
    } catch (const LocatedError&) {
      throw;
    } catch (const UserError& error) {
      throw LocatedError("{}:{}: {}: {}", path, entry.first.Mark().line + 1, key, error.what());
    }
  }
}

std::string MakeValidatedOverride(const std::string& key, const YAML::Node& value) {
  std::string argument = key + "=" + ToFlowStyle(value);
  Config scratch;
  if (ApplyOverrides(scratch, {argument}).contains("seed"))
    throw UserError("seeds are listed under sweep.seeds");
  return argument;
}

}  // namespace baton
