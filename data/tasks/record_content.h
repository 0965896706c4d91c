// What the task `records` takes from one record: a chat, or a pair of a prompt and a completion. A
// text and its label are such a pair.
#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <vector>

#include "base/strings.h"
#include "data/formats/record.h"
#include "data/options.h"

namespace baton {

// Stored runs depend on the values for pairs.
struct RecordHashes {
  bool HasCompletion(std::string_view text) const { return record == HashText(text, prompt); }

  uint64_t prompt = 0;    // Decides the split, so that equal prompts are in the same one.
  uint64_t document = 0;  // The record's entry in a DocumentSet.
  uint64_t record = 0;    // Identifies duplicates. It determines the other two.
};

struct RecordContent {
  bool is_chat() const { return !messages.empty(); }
  // All system and user messages of a chat take the role of the prompt. A single question has the
  // document hash of that prompt.
  RecordHashes ComputeHashes() const;

  std::string prompt, completion;     // Empty for a chat.
  std::vector<ChatMessage> messages;  // The last one is the assistant's.
};

// Returns the record's pair if it has a usable one, or else its chat, or else why it is unusable.
std::expected<RecordContent, std::string> InterpretRecord(Record record, const FieldNames& names);

}  // namespace baton
