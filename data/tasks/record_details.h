// Reads from the user's files what the token cache doesn't store of an evaluated record.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "data/options.h"
#include "data/scoring/question.h"

namespace baton {

// The length to which RecordDetails::question is cut.
inline constexpr size_t kMaxRecordQuestionBytes = 1000;

struct RecordDetails {
  // The prompt, or a chat's message before its last answer. Of a longer one, "…" and its end.
  std::string question;
  std::string fields_json;  // See Record::other_fields_json.
};

// Returns the details of each of `records`, whose shards were encoded with `names`. Reads each part
// of a file that has one of them once, and calls `on_part` after it. Throws a UserError if a file
// has changed.
std::vector<RecordDetails> ReadRecordDetails(std::span<const RecordReference> records,
                                             const FieldNames& names,
                                             const std::function<void()>& on_part);

}  // namespace baton
