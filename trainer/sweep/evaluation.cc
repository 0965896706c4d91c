#include "trainer/sweep/evaluation.h"

#include <algorithm>
#include <format>

#include "trainer/config/describe.h"
#include "trainer/config/parse.h"
#include "trainer/config/value_types.h"
#include "trainer/eval/eval_length.h"
#include "trainer/eval/eval_options.h"
#include "trainer/sweep/yaml_section.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNameLength = 64;
constexpr const char* kUnnamedDirectory = "unnamed";
constexpr const char* kOverridesKey = "overrides";

bool IsNameCharacter(char c) { return IsLetter(c) || IsDigit(c) || c == '.' || c == '_'; }

// Returns one override for each key that `overrides` set, in declaration order.
std::vector<std::string> NormalizeOverrides(const std::vector<std::string>& overrides) {
  RefuseTrainingOnlyKeys(overrides);
  Config config;
  const std::set<std::string> keys = ApplyOverrides(config, overrides);
  std::vector<std::string> normalized;
  for (const ConfigField& field : BindFields(config)) {
    if (!keys.contains(field.key)) continue;
    const std::vector<std::string> texts = field.get();
    normalized.push_back(field.key + "=" +
                         ToFlowStyle(texts.size() == 1 ? YAML::Node(texts[0]) : YAML::Node(texts)));
  }
  return normalized;
}

std::vector<std::string> ListInputNames(const EvalRequest& request) {
  std::vector<std::string> names;
  names.reserve(request.files.size());
  for (const fs::path path : request.files) names.push_back(path.filename());
  if (!request.text_path.empty()) names.push_back(fs::path(request.text_path).filename());
  return names;
}

void AppendVariantDescriptions(const EvalRequest& request, std::vector<std::string>& parts) {
  if (request.by_segment) parts.emplace_back("each document on its own");
  if (request.blank_memory) parts.emplace_back("blank memory");
  parts.append_range(request.overrides);
}

}  // namespace

std::string ParseEvaluationName(std::string_view text) {
  std::string name = ToLower(Trim(text));
  if (name.empty() || name.size() > kMaxNameLength || name[0] == '.' || name == kUnnamedDirectory ||
      !std::ranges::all_of(name, [](char c) { return IsNameCharacter(c) || c == '-'; })) {
    throw UserError(
        "'{}' can't name an evaluation: use up to {} letters, digits, '-', '_' and '.', other "
        "than '{}' and without a leading '.'",
        text, kMaxNameLength, kUnnamedDirectory);
  }
  return name;
}

EvalRequest NormalizeRequest(EvalRequest request) {
  CheckEvalOptionsAgree(request);
  request.model.clear();
  request.json = false;
  request.overrides = NormalizeOverrides(request.overrides);
  if (!request.tasks.empty()) request.tasks = FormatTasks(ParseTasks(request.tasks));
  for (std::string& path : request.files) path = ParseValue(MakePathType(""), path);
  request.text_path = ParseValue(MakePathType(""), request.text_path);
  if (GeneratesSamples(request) && request.sample_count == 0)
    request.sample_count = kDefaultSampleCount;
  for (const EvalOption& option : ListEvalOptions()) {
    if (option.kind == EvalOption::Kind::kOutput && !option.get(request).empty())
      option.set(request, option.implied_value);
  }
  return request;
}

bool GeneratesSamples(const EvalRequest& request) {
  return request.files.empty() && request.text_path.empty();
}

void SetDefaultLengths(const std::string& lengths, std::vector<Evaluation>& evaluations) {
  for (auto& [name, request, is_added] : evaluations) {
    if (!is_added && GeneratesSamples(request) && request.lengths.empty())
      request.lengths = lengths;
  }
}

std::string FormatEvalSettings(const Evaluation& evaluation) {
  // Stored results depend on this text.
  const EvalRequest& request = evaluation.request;
  std::string settings =
      std::format("{}{}{} {} {} {}", evaluation.name, evaluation.name.empty() ? "" : ": ",
                  request.tasks, request.lengths, request.sample_count, request.held_out);
  StoredOptions other_options = ToStoredOptions(request);
  for (const char* key : {"tasks", "lengths", "samples", "split"}) other_options.erase(key);
  for (const auto& [key, values] : other_options)
    settings += std::format(" {}={}", key, JoinStrings(values, ";"));
  std::ranges::replace(settings, '\n', ' ');
  return settings;
}

std::string DescribeEvaluation(const EvalRequest& request) {
  std::vector<std::string> parts;
  if (GeneratesSamples(request)) {
    parts.push_back(std::format("{} {} samples a cell", request.sample_count,
                                request.held_out ? "held-out" : "test"));
    for (const auto& [length, sample_count] :
         ParseEvalLengths(request.lengths.empty() ? "0k" : request.lengths, request.sample_count)) {
      if (sample_count != request.sample_count)
        parts.push_back(std::format("{} at {}", sample_count, FormatLength(length)));
    }
  } else {
    std::string amount = "all";
    if (request.sample_count > 0) amount = std::format("up to {} samples", request.sample_count);
    if (request.max_token_count != EvalRequest().max_token_count)
      amount = std::format("up to {} tokens", request.max_token_count);
    parts.push_back(std::format("{} of {}", amount, JoinStrings(ListInputNames(request), " and ")));
  }
  AppendVariantDescriptions(request, parts);
  return JoinStrings(parts, ", ");
}

std::string DescribeTestConditions(const EvalRequest& request) {
  if (!GeneratesSamples(request)) return DescribeEvaluation(request);
  std::vector<std::string> parts;
  if (request.held_out) parts.emplace_back("held-out training data");
  AppendVariantDescriptions(request, parts);
  return JoinStrings(parts, ", ");
}

std::string DeriveEvaluationName(const EvalRequest& request) {
  std::vector<std::string> words;
  if (GeneratesSamples(request)) words.emplace_back(request.held_out ? "held-out" : "test");
  for (const fs::path name : ListInputNames(request)) words.push_back(name.stem());
  if (request.blank_memory) words.emplace_back("blank-memory");
  if (request.by_segment) words.emplace_back("by-segment");
  for (const std::string& setting : request.overrides) {
    const size_t equals_offset = setting.find('=');
    words.push_back(setting.substr(0, equals_offset).substr(setting.find('.') + 1));
    words.push_back(fs::path(setting.substr(equals_offset + 1)).filename());
  }
  words.insert(words.end(), {request.tasks, request.lengths});
  std::string name;
  // Leaves room for a suffix that tells equal names apart.
  for (const char c : ToLower(JoinStrings(words, " ")).substr(0, kMaxNameLength - 16)) {
    if (IsNameCharacter(c) && (c != '.' || !name.empty())) {
      name += c;
    } else if (!name.empty() && !name.ends_with('-')) {
      name += '-';
    }
  }
  if (name.ends_with('-')) name.pop_back();
  return name.empty() || name == kUnnamedDirectory ? "files" : name;
}

StoredOptions ToStoredOptions(const EvalRequest& request) {
  StoredOptions options = {{kOverridesKey, request.overrides}};
  for (const EvalOption& option : ListEvalOptions()) options[option.key] = option.get(request);
  std::erase_if(options, [](const auto& entry) { return entry.second.empty(); });
  return options;
}

EvalRequest FromStoredOptions(const StoredOptions& options) {
  EvalRequest request;
  for (const auto& [key, values] : options) {
    if (key == kOverridesKey) {
      request.overrides = values;
    } else {
      for (const std::string& value : values) FindEvalOption(key).set(request, value);
    }
  }
  return NormalizeRequest(request);
}

fs::path GetEvaluationDirectory(const fs::path& trial_directory, const std::string& name) {
  return trial_directory / "evaluations" / (name.empty() ? kUnnamedDirectory : name);
}

}  // namespace baton
