// The results of `baton eval` and `baton score`, as a table or as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "trainer/eval/sample_result.h"

namespace baton {

// The samples of a ScoreEntry that have the same value in one field.
struct ScoreGroup {
  std::string label;       // The value as text. It is unique among the field's groups.
  std::string value_json;  // "null" for the samples without the field.
  ScoreAccumulator totals;
  int64_t distinct_count = 0;  // As in ScoreEntry.
};

struct FieldGroups {
  std::string field;
  std::vector<ScoreGroup> groups;
};

// The results of one task at one length.
struct ScoreEntry {
  std::string task;
  std::string length;          // Such as "4k"; "?" for a file whose path names no length.
  int64_t too_long_count = 0;  // Questions omitted because they exceed `length`.
  ScoreAccumulator totals;
  std::vector<SampleResult> results;

  std::string setting;     // Distinguishes files of the same task and length.
  std::string conditions;  // From DescribeVariant().
  // The number of distinct questions, if samples can repeat them with different noise; otherwise 0.
  int64_t distinct_count = 0;
  int64_t min_tokens = 0;       // The minimum token count of a record that is scored at `length`.
  int64_t too_short_count = 0;  // Records omitted because they are shorter than `min_tokens`.
  int64_t token_budget = 0;     // `length` in tokens, if it is in segments.
  std::string data_digest;
  std::vector<FieldGroups> groups;  // See GroupResults(). Only rank 0 has them.
};

// Returns the lines that name `conditions` above a table, or "" if there are none.
std::string FormatConditions(const std::string& conditions);

// Returns "TASK", or "TASK/SETTING" for an entry with a setting.
std::string FormatTaskLabel(const std::string& task, const std::string& setting);

// Returns the caveats that apply to the metrics of `entry`, such as omitted or repeated samples.
std::vector<std::string> ListNotes(const ScoreEntry& entry);

// Returns the object that `baton eval --json` prints. A metric without samples is NaN, which is
// serialized as null.
nlohmann::ordered_json ToJson(const ScoreEntry& entry);
// Formats one grid per metric, followed by the groups and notes. Rows are (task, setting) pairs and
// columns are lengths, both in order of first appearance. `by_position` adds the loss by position
// in the segment.
std::string FormatTable(const std::vector<ScoreEntry>& entries, bool by_position);

struct TextScore {
  int64_t token_count = 0;
  double loss = 0;             // The mean over all tokens but the first.
  int64_t scored_bytes = 0;    // The length of the text that those tokens decode to.
  PositionLosses by_position;  // Empty unless EvalRequest::by_position is set.
  std::string conditions;
};

nlohmann::ordered_json ToJson(const TextScore& score);
std::string FormatTable(const TextScore& score);

}  // namespace baton
