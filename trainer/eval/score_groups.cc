#include "trainer/eval/score_groups.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "base/strings.h"
#include "base/text_bytes.h"
#include "trainer/eval/per_sample.h"

namespace baton {
namespace {

constexpr std::array kAnswerFields = {"correct", "output", "question", "target"};
constexpr std::array kPromptFields = {"depth", "fact_segment", "tokens"};

nlohmann::json ParseUserFields(const SampleResult& result) {
  return nlohmann::json::parse(result.details.fields_json, nullptr, /*allow_exceptions=*/false);
}

void CollectFieldNames(const nlohmann::json& object, const std::string& prefix,
                       std::set<std::string>& names) {
  if (!object.is_object()) return;
  for (const auto& [key, value] : object.items()) {
    names.insert(prefix + key);
    CollectFieldNames(value, prefix + key + ".", names);
  }
}

// Returns null for a missing field. A key may itself contain dots.
nlohmann::json FindUserField(const nlohmann::json& object, const std::string& name) {
  if (object.contains(name)) return object[name];
  for (size_t dot = 0; (dot = name.find('.', dot)) != std::string::npos; ++dot) {
    if (const std::string key = name.substr(0, dot); object.contains(key)) {
      nlohmann::json value = FindUserField(object[key], name.substr(dot + 1));
      if (!value.is_null()) return value;
    }
  }
  return nullptr;
}

// Returns the value of `field` in each of `results`. The user's field hides a built-in one.
std::vector<nlohmann::json> ListFieldValues(const std::vector<SampleResult>& results,
                                            const std::string& field) {
  std::vector<nlohmann::json> values;
  values.reserve(results.size());
  for (const SampleResult& result : results)
    values.push_back(FindUserField(ParseUserFields(result), field));
  const bool is_builtin =
      std::ranges::contains(kAnswerFields, field) || std::ranges::contains(kPromptFields, field);
  if (is_builtin && std::ranges::all_of(values, &nlohmann::json::is_null)) {
    std::ranges::transform(results, values.begin(), [&](const SampleResult& result) {
      return nlohmann::json(DescribeSample(result)[field]);
    });
  }
  return values;
}

struct GroupValueOrder {
  bool operator()(const nlohmann::json& left, const nlohmann::json& right) const {
    return left.is_null() || right.is_null() ? !left.is_null() : left < right;
  }
};

// A string is its own label, unless that is blank or would look like another value, as "1" would.
void SetGroupLabels(std::vector<ScoreGroup>& groups) {
  std::set<std::string> non_string_labels = {"(missing)"};
  for (const ScoreGroup& group : groups) non_string_labels.insert(group.value_json);
  for (ScoreGroup& group : groups) {
    const nlohmann::json value = nlohmann::json::parse(group.value_json);
    group.label = value.is_null() ? "(missing)" : group.value_json;
    if (!value.is_string()) continue;
    const auto& text = value.get_ref<const std::string&>();
    if (!text.empty() && Trim(text) == text && !non_string_labels.contains(text))
      group.label = text;
  }
}

}  // namespace

void FieldCatalog::Add(const SampleResult& result) {
  CollectFieldNames(ParseUserFields(result), "", user_fields_);
  if (!result.target.empty() || result.task == "records")
    builtin_fields_.insert(kAnswerFields.begin(), kAnswerFields.end());
  const nlohmann::ordered_json description = DescribeSample(result);
  for (const char* field : kPromptFields) {
    if (!description[field].is_null()) builtin_fields_.insert(field);
  }
}

bool FieldCatalog::ContainsAll(const std::vector<std::string>& fields) const {
  return std::ranges::all_of(fields, [&](const std::string& field) {
    return user_fields_.contains(field) || builtin_fields_.contains(field);
  });
}

void FieldCatalog::Check(const std::vector<std::string>& fields) const {
  constexpr size_t kMaxListedFields = 50;
  for (const std::string& field : fields) {
    if (ContainsAll({field})) continue;
    std::vector<std::string> names(std::from_range,
                                   user_fields_ | std::views::take(kMaxListedFields));
    if (user_fields_.size() > kMaxListedFields) names.emplace_back("...");
    std::ranges::set_difference(builtin_fields_, user_fields_, std::back_inserter(names));
    throw UserError("--group-by {}: no sample has that field; the samples have {}", field,
                    names.empty() ? "none" : RemoveControlCharacters(JoinStrings(names, ", ")));
  }
}

std::vector<FieldGroups> GroupResults(const ScoreEntry& entry,
                                      const std::vector<std::string>& fields) {
  struct Members {
    ScoreAccumulator totals;
    std::set<int64_t> question_indices;
  };
  std::vector<FieldGroups> all_groups;
  for (const std::string& field : fields) {
    if (std::ranges::contains(all_groups, field, &FieldGroups::field)) continue;
    const std::vector<nlohmann::json> values = ListFieldValues(entry.results, field);
    if (std::ranges::all_of(values, &nlohmann::json::is_null)) continue;
    std::map<nlohmann::json, Members, GroupValueOrder> members_by_value;
    for (const auto& [value, result] : std::views::zip(values, entry.results)) {
      Members& members = members_by_value[value];
      members.totals.Add(result);
      // The questions repeat with the period distinct_count.
      if (entry.distinct_count > 0)
        members.question_indices.insert(result.sample_index % entry.distinct_count);
    }
    std::vector<ScoreGroup>& groups = all_groups.emplace_back(field).groups;
    for (auto& [value, members] : members_by_value) {
      groups.push_back(
          {.value_json = value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace),
           .totals = std::move(members.totals),
           .distinct_count = std::ssize(members.question_indices)});
    }
    SetGroupLabels(groups);
  }
  return all_groups;
}

bool IsGroupValueLess(const std::string& left_json, const std::string& right_json) {
  return GroupValueOrder()(nlohmann::json::parse(left_json), nlohmann::json::parse(right_json));
}

void CheckGroupFields(const std::vector<ScoreEntry>& entries,
                      const std::vector<std::string>& fields) {
  FieldCatalog catalog;
  for (const ScoreEntry& entry : entries) {
    for (const SampleResult& result : entry.results) {
      if (catalog.ContainsAll(fields)) return;
      catalog.Add(result);
    }
  }
  catalog.Check(fields);
}

}  // namespace baton
