#include "data/formats/record.h"

#include <format>

#include "base/strings.h"
#include "base/text_bytes.h"
#include "data/formats/record_reader.h"

namespace baton {

void Record::AddFieldName(std::string_view name) {
  constexpr size_t kMaxListBytes = 400;
  if (field_names.ends_with("...")) return;
  if (!field_names.empty()) field_names += ", ";
  field_names += field_names.size() + name.size() <= kMaxListBytes ? name : "...";
}

std::string FindUnusableField(const Record& record, std::initializer_list<std::string_view> names) {
  if (!record.problem.empty()) return record.problem;
  for (const std::string_view name : names) {
    const auto field = record.fields.find(std::string(name));
    if (field == record.fields.end()) {
      return std::format("it has no field \"{}\" that is a string{}{}", name,
                         record.field_names.empty() ? "" : "; its fields are ",
                         RemoveControlCharacters(record.field_names));
    }
    if (Trim(field->second).empty()) return std::format("its \"{}\" is empty", name);
  }
  return "";
}

bool SkippedRecords::CountRecord(const RecordReader& reader, const std::string& problem) {
  ++total_count;
  if (!problem.empty() && skipped_count++ == 0)
    first_problem = reader.GetLocation() + ": " + problem;
  return problem.empty();
}

void SkippedRecords::Merge(const SkippedRecords& other) {
  if (skipped_count == 0) first_problem = other.first_problem;
  total_count += other.total_count;
  skipped_count += other.skipped_count;
}

std::string SkippedRecords::Summarize(std::string_view advice) const {
  if (2 * skipped_count > total_count) {
    throw UserError("{} ({} of {} records are unusable){}", first_problem, skipped_count,
                    total_count, advice);
  }
  if (skipped_count == 0) return "";
  return std::format("skipped {} of {} records as unusable; the first is {}", skipped_count,
                     total_count, first_problem);
}

}  // namespace baton
