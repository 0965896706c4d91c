#include "trainer/config/parse.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <format>
#include <map>
#include <numeric>
#include <regex>
#include <sstream>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/strings.h"
#include "trainer/config/defaults.h"
#include "trainer/config/field.h"

namespace baton {
namespace {

constexpr int64_t kMaxFileBytes = 1 << 20;
constexpr size_t kMaxKeyBytes = 200;
constexpr int kMaxDepth = 16;       // Of `extends`, and of sections and merges.
constexpr int kMaxEntries = 10000;  // With aliases, a small file can expand without bound.

// Returns the Levenshtein distance.
size_t ComputeEditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char character : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t cost =
          std::min({diagonal + (character != b[j - 1]), row[j] + 1, row[j - 1] + 1});
      diagonal = std::exchange(row[j], cost);
    }
  }
  return row.back();
}

// After a stray comma, yaml-cpp yields empty documents at the same position in an infinite loop.
class InfiniteLoopGuard : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(last_position_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "unexpected token");
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_position_ = -1;
};

std::vector<YAML::Node> LoadDocuments(const std::string& yaml) {
  std::istringstream stream(yaml);
  YAML::Parser parser(stream);
  for (InfiniteLoopGuard guard; parser.HandleNextDocument(guard);) {
  }
  return YAML::LoadAll(yaml);
}

// Replaces each lone CR by LF. YAML defines it as a line break, but yaml-cpp doesn't accept it.
std::string NormalizeLineEndings(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

// Returns the 1-based number of the first line that is indented with a tab, or 0 if there is none.
int64_t FindTabIndentedLine(std::string_view text) {
  for (int64_t line_number = 1; const std::string_view line : SplitString(text, '\n')) {
    const size_t content_offset = line.find_first_not_of(" \t\r");
    if (content_offset != std::string::npos && line[content_offset] != '#' &&
        line.find('\t') < content_offset)
      return line_number;
    ++line_number;
  }
  return 0;
}

std::string GetScalarText(const YAML::Node& node) {
  if (node.IsNull()) return "";
  if (!node.IsScalar()) throw UserError("lists and maps can't be nested here");
  return node.Scalar();
}

// Converts `node` to the list of texts that ConfigField::set takes.
std::vector<std::string> GetValueTexts(const YAML::Node& node, const ConfigField& field) {
  std::vector<std::string> texts;
  if (node.IsSequence()) {
    for (const YAML::Node& item : node) texts.push_back(GetScalarText(item));
  } else if (node.IsMap() && field.is_per_stage) {
    throw UserError("expected {}, not a map", field.expected_values);
  } else if (node.IsMap()) {
    // Without a space after the colon, {qa1:2} is a key with no value.
    for (const auto& entry : node) {
      texts.push_back(GetScalarText(entry.first) +
                      (entry.second.IsNull() ? "" : ":" + GetScalarText(entry.second)));
    }
  } else if (const std::string text = GetScalarText(node); field.is_per_stage) {
    // Commas separate stages, so reject what could also be one number: 5,000 or 0,5 or 1,5e-3.
    const std::regex number_pattern(field.is_real ? R"((?!0,0$)\d+,\d+|(.*,)?\d+,\d+[eE].*)"
                                                  : R"(\d{1,3}(,\d{3}){1,3}|\d,\d[kKM])");
    if (text.size() < kMaxKeyBytes && std::regex_match(text, number_pattern)) {
      throw UserError("'{}' could be a number or a list; {}, or add [brackets]", text,
                      field.is_real ? "use a decimal point" : "drop the comma");
    }
    if (field.key == "curriculum.tasks" && text.find(',') != std::string::npos)
      throw UserError("write [{0}] for a task in each stage, or ['{0}'] for one mix in all", text);
    for (const std::string_view item : SplitString(text, ',')) texts.emplace_back(Trim(item));
  } else {
    texts.push_back(text);
  }
  return texts;
}

// Applies the keys of one file or one command-line argument to a config.
class ConfigReader {
 public:
  ConfigReader(Config& config, std::string source_name, bool has_line_numbers)
      : explicit_keys_(config.explicit_keys),
        fields_(BindFields(config)),
        source_name_(std::move(source_name)),
        has_line_numbers_(has_line_numbers) {}

  YAML::Node LoadYaml(const std::string& text) {
    const std::string yaml = NormalizeLineEndings(text);
    tab_indented_line_ = FindTabIndentedLine(yaml);
    try {
      std::vector<YAML::Node> documents = LoadDocuments(yaml);
      std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
      if (documents.size() > 1) ThrowError(documents[1].Mark(), "a config is one YAML document");
      return documents.empty() ? YAML::Node() : documents[0];
    } catch (const YAML::Exception& error) {
      ThrowError(error.mark, "not valid YAML: " + error.msg);
    }
  }

  // Sets the field `key`, or all fields that `value` lists if `key` is a section. The empty key is
  // the root section. `mark` is the position for error messages.
  void SetKey(const std::string& key, const YAML::Mark& mark, const YAML::Node& value,
              int depth = 0) {
    if (depth > kMaxDepth)
      ThrowError(mark, std::format("anchors nest deeper than the limit of {}", kMaxDepth));
    if (++entry_count_ > kMaxEntries)
      ThrowError(mark,
                 std::format("anchors expand to more than the limit of {} entries", kMaxEntries));
    if (key.size() > kMaxKeyBytes)
      ThrowError(mark, std::format("a key is longer than {} bytes", kMaxKeyBytes));
    const auto field = std::ranges::find(fields_, key, &ConfigField::key);
    if (field != fields_.end()) {
      if (!has_line_numbers_ && value.IsNull()) {
        ThrowError(
            mark,
            std::format(
                "{0} has no value (an unset shell variable?); to clear it, write '{0}=\"\"'", key));
      }
      try {
        field->set(GetValueTexts(value, *field));
      } catch (const UserError& error) {
        ThrowError(mark, std::format("{}: {}", key, error.what()));
      }
      AddKey(keys_, key, mark);
      explicit_keys_.insert(key);
      return;
    }
    const std::string prefix = key.empty() ? "" : key + ".";
    if (std::ranges::none_of(fields_, [&](const ConfigField& candidate) {
          return candidate.key.starts_with(prefix);
        })) {
      ThrowError(mark, std::format("unknown key '{}'; {}", key, SuggestKey(key)));
    }
    if (value.IsNull() && has_line_numbers_) return;
    if (!value.IsMap()) {
      ThrowError(mark,
                 (key.empty() ? "a config" : key) + " must hold lines of the form 'key: value'");
    }
    SetSection(key, value, depth);
  }

  // The keys that were set, each with its 1-based line number.
  using KeyLines = std::map<std::string, int>;
  const KeyLines& keys() const { return keys_; }

  [[noreturn]] void ThrowError(const YAML::Mark& mark, const std::string& message) const {
    if (!has_line_numbers_ || mark.is_null()) throw UserError("{}: {}", source_name_, message);
    // Tabs are legal within brackets. Elsewhere they surface as an unrelated error, so add a hint.
    if (tab_indented_line_ > 0 && tab_indented_line_ <= mark.line + 2) {
      throw UserError("{}:{}: {}; line {} is indented with a tab, where YAML needs spaces",
                      source_name_, mark.line + 1, message, tab_indented_line_);
    }
    throw UserError("{}:{}: {}", source_name_, mark.line + 1, message);
  }

 private:
  // Throws a UserError if `key` is already in `keys`.
  void AddKey(KeyLines& keys, const std::string& key, const YAML::Mark& mark) const {
    const auto [entry, is_new] = keys.emplace(key, mark.line + 1);
    if (is_new) return;
    ThrowError(mark, has_line_numbers_ ? std::format("{} is set twice, on lines {} and {}", key,
                                                     entry->second, mark.line + 1)
                                       : key + " is set twice");
  }

  void SetSection(const std::string& key, const YAML::Node& map, int depth) {
    // Merged maps go first, and in reverse, because earlier ones and the map's own keys win.
    if (const YAML::Node merged = map["<<"]) {
      const KeyLines keys_before_merge = keys_;
      for (size_t i = merged.IsSequence() ? merged.size() : 1; i-- > 0;) {
        SetKey(key, merged.Mark(), merged.IsSequence() ? merged[i] : merged, depth + 1);
        keys_ = keys_before_merge;
      }
    }
    KeyLines names;
    for (const auto& entry : map) {
      const std::string name = ToLower(entry.first.Scalar());
      const std::string child_key = key.empty() ? name : std::format("{}.{}", key, name);
      if (name.empty()) ThrowError(entry.first.Mark(), "a key must be a word");
      AddKey(names, child_key, entry.first.Mark());
      if (name == "<<" || child_key == "extends" || child_key == "sweep" ||
          child_key.starts_with("x-"))
        continue;
      SetKey(child_key, entry.first.Mark(), entry.second, depth + 1);
    }
  }

  // Returns a hint for the unknown `key`: the most similar key or section, also from another
  // section, or the keys of its section if none is similar.
  std::string SuggestKey(const std::string& key) const {
    const auto get_last_component = [](std::string_view text) {
      return text.substr(text.rfind('.') + 1);
    };
    std::pair<size_t, std::string> best = std::min<std::pair<size_t, std::string>>(
        {2 * ComputeEditDistance(key, "extends"), "extends"},
        {2 * ComputeEditDistance(key, "sweep"), "sweep"});
    for (const ConfigField& field : fields_) {
      for (std::string name = field.key;; name.resize(name.rfind('.'))) {
        const size_t other_section_score =
            2 * ComputeEditDistance(get_last_component(key), get_last_component(name)) + 3;
        best = std::min(best,
                        {std::min(2 * ComputeEditDistance(key, name), other_section_score), name});
        if (name.find('.') == std::string::npos) break;
      }
    }
    // Scores are twice the edit distance, and 3 more for another section.
    if (best.first <= std::max<size_t>(get_last_component(key).size() * 3 / 4, 5) ||
        get_last_component(best.second).starts_with(get_last_component(key)))
      return std::format("did you mean '{}'?", best.second);
    const std::string section = key.substr(0, key.rfind('.') + 1);
    std::set<std::string> names;
    for (const ConfigField& field : fields_) {
      if (field.key.starts_with(section))
        names.insert(field.key.substr(0, field.key.find('.', section.size())));
    }
    return names.empty() ? "`baton config` lists the keys"
                         : std::format("there are {}", JoinStrings(names, ", "));
  }

  std::set<std::string>& explicit_keys_;
  std::vector<ConfigField> fields_;
  std::string source_name_;
  bool has_line_numbers_;
  int64_t tab_indented_line_ = 0;
  int entry_count_ = 0;
  KeyLines keys_;
};

// Applies the file that `path` extends, if any, and then `path`. Returns false if that is blank.
bool ApplyFile(Config& config, const std::filesystem::path& path, int depth) {
  ConfigReader reader(config, path, /*has_line_numbers=*/true);
  const std::string text = ReadTextFile(path, kMaxFileBytes);
  const YAML::Node root = reader.LoadYaml(text);
  if (root.IsMap()) {
    for (const auto& entry : root) {
      if (ToLower(entry.first.Scalar()) != "extends") continue;
      if (!entry.second.IsScalar()) reader.ThrowError(entry.first.Mark(), "extends takes one file");
      if (depth == kMaxDepth) {
        reader.ThrowError(
            entry.first.Mark(),
            std::format("extends forms a cycle, or exceeds the limit of {} files", kMaxDepth));
      }
      const std::filesystem::path base = path.parent_path() / ExpandHome(entry.second.Scalar());
      if (std::error_code ignored; !exists(base, ignored))
        reader.ThrowError(entry.first.Mark(), "there is no " + base.string());
      ApplyFile(config, base, depth + 1);
    }
  }
  reader.SetKey("", root.Mark(), root);
  return !Trim(text).empty();
}

}  // namespace

Config ReadBaseConfig(const std::filesystem::path& path,
                      const std::vector<std::string>& overrides) {
  Config config;
  if (std::error_code ignored; IsOverrideArgument(path.string()) && !exists(path, ignored)) {
    ApplyOverrides(config, {path.string()});
  } else if (!ApplyFile(config, path, /*depth=*/0) && overrides.empty()) {
    throw UserError("{} is empty", path.string());
  }
  ApplyOverrides(config, overrides);
  return config;
}

Config ReadConfig(const std::filesystem::path& path, const std::vector<std::string>& overrides) {
  Config config = ReadBaseConfig(path, overrides);
  CheckStageCounts(config);
  ResolveDependentDefaults(config);
  return config;
}

YAML::Node LoadConfigFile(const std::filesystem::path& path) {
  Config unused;
  return ConfigReader(unused, path, /*has_line_numbers=*/true)
      .LoadYaml(ReadTextFile(path, kMaxFileBytes));
}

void CheckStageCounts(Config config) {
  for (const ConfigField& field : BindFields(config)) {
    const int64_t value_count = std::ssize(field.get());
    if (field.is_per_stage && value_count != 1 && value_count != config.stage_count()) {
      throw UserError("{} has {} values, but curriculum.segments has {}: give one, or one a stage",
                      field.key, value_count, config.stage_count());
    }
  }
}

Config ParseConfig(const std::string& yaml, const std::string& source_name) {
  Config config;
  ConfigReader reader(config, source_name, /*has_line_numbers=*/true);
  const YAML::Node root = reader.LoadYaml(yaml);
  reader.SetKey("", root.Mark(), root);
  return config;
}

bool IsOverrideArgument(std::string_view argument) {
  const auto get_section = [](std::string_view key) {
    return ToLower(key.substr(0, key.find_first_of(".=")));
  };
  Config config;
  return argument.find('=') < argument.find(' ') &&
         std::ranges::any_of(
             BindFields(config),
             [&](const ConfigField& candidate) {
               return get_section(candidate.key) == get_section(argument);
             });
}

std::set<std::string> ApplyOverrides(Config& config, const std::vector<std::string>& overrides) {
  std::set<std::string> keys;
  for (const std::string& argument : overrides) {
    const size_t equals_offset = argument.find('=');
    if (equals_offset == std::string::npos || equals_offset == 0) {
      throw UserError("'{}' is not of the form key=value", argument);
    }
    ConfigReader reader(config, "argument " + argument, /*has_line_numbers=*/false);
    // Only lists, maps and quoted texts are YAML, so that a path may hold '#' or ': '.
    const std::string value(Trim(std::string_view(argument).substr(equals_offset + 1)));
    const bool is_yaml = value.find_first_of("[{\"'") == 0;
    const std::string key = ToLower(Trim(argument.substr(0, equals_offset)));
    if (key == "extends" || SplitString(key, '.')[0] == "sweep")
      reader.ThrowError({}, key + " can only be set in the file");
    reader.SetKey(key, {},
                  is_yaml         ? reader.LoadYaml(value)
                  : value.empty() ? YAML::Node(YAML::NodeType::Null)
                                  : YAML::Node(value));
    for (const auto& entry : reader.keys()) keys.insert(entry.first);
  }
  return keys;
}

}  // namespace baton
