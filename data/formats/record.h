// A record of a JSON or Parquet file, and the count of the records that cannot be used.
#pragma once

#include <cstdint>
#include <expected>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/chat_message.h"
#include "data/options.h"

namespace baton {

// A context of 50M tokens is about a fifth of this size.
inline constexpr size_t kMaxRecordBytes = size_t{1} << 30;

// The lower-case names of the fields to read. A file's names match in any letter case.
struct RecordSchema {
  static RecordSchema ForDocuments(const FieldNames& names) { return {{names.text}}; }
  static RecordSchema ForRecords(const FieldNames& names) {
    return {{names.prompt, names.completion, names.text, names.label}, names.label, names.messages};
  }

  bool Contains(const std::string& name) const {
    return strings.contains(name) || (!name.empty() && name == messages);
  }
  bool IsOtherField(const std::string& name) const { return name == label || !Contains(name); }

  std::set<std::string> strings;
  std::string label;     // The one of `strings` that may also be a number or a boolean, or empty.
  std::string messages;  // The field that holds a conversation, or empty.
  // Fills Record::other_fields_json, with all fields but `messages` and the `strings` other than
  // `label`.
  bool reads_other_fields = false;
};

// The messages of a conversation, at least one, or the reason why they cannot be read.
using Conversation = std::expected<std::vector<ChatMessage>, std::string>;

struct Record {
  // Appends to field_names, up to a length that suits a message.
  void AddFieldName(std::string_view name);

  // By the names of RecordSchema::strings. Absent, null and wrongly typed fields are omitted.
  std::map<std::string, std::string> fields;
  // Empty if the field RecordSchema::messages is absent or null. ShareGPT's keys and roles are
  // translated, and the text parts of a content list are concatenated.
  std::optional<Conversation> messages;
  // The record's top-level field names, separated by commas, for error messages.
  std::string field_names;
  std::string other_fields_json;  // A JSON object, or empty. See RecordSchema::reads_other_fields.
  // Why the record is malformed (cut off, not JSON, not UTF-8), or empty. If set, the other members
  // are empty.
  std::string problem;
};

// Returns record.problem, or else a message about the first of `names` that is missing or blank, or
// else an empty string.
std::string FindUnusableField(const Record& record, std::initializer_list<std::string_view> names);

class RecordReader;

// Counts the unusable records of one or more files.
struct SkippedRecords {
  static constexpr std::string_view kFieldsAdvice =
      "; if the fields have other names, set data.fields";

  // Counts the last record of `reader`, as skipped if `problem` is not empty. Returns true if the
  // record is usable.
  bool CountRecord(const RecordReader& reader, const std::string& problem);
  // `other` must count later records.
  void Merge(const SkippedRecords& other);
  // Returns a log line, or an empty string if nothing was skipped. Throws a UserError that ends in
  // `advice` if more than half of the records were skipped.
  std::string Summarize(std::string_view advice = kFieldsAdvice) const;

  int64_t total_count = 0;
  int64_t skipped_count = 0;
  std::string first_problem;  // With its location.
};

}  // namespace baton
