// --group-by: scores by each value of a field. A field is one of the user's, where "a.b" is the
// member b of the object a, or else one of a few in DescribeSample().
#pragma once

#include <set>
#include <string>
#include <vector>

#include "trainer/eval/scores.h"

namespace baton {

// The fields by which some sample can be grouped.
class FieldCatalog {
 public:
  // Adds the fields that `result` has, or will have once it is scored.
  void Add(const SampleResult& result);
  bool ContainsAll(const std::vector<std::string>& fields) const;
  // Throws a UserError that lists the known fields, unless ContainsAll(fields).
  void Check(const std::vector<std::string>& fields) const;

 private:
  std::set<std::string> user_fields_, builtin_fields_;
};

// Returns the groups of `entry.results` for each of `fields` that any of them has. Groups are
// sorted by value, and that of the samples without the field is the last.
std::vector<FieldGroups> GroupResults(const ScoreEntry& entry,
                                      const std::vector<std::string>& fields);

// The order of GroupResults(), for two ScoreGroup::value_json.
bool IsGroupValueLess(const std::string& left_json, const std::string& right_json);

// FieldCatalog::Check() for the results of all `entries`.
void CheckGroupFields(const std::vector<ScoreEntry>& entries,
                      const std::vector<std::string>& fields);

}  // namespace baton
