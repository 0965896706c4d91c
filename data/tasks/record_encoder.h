// Turns records into the items of a ShardSet, and items back into samples and questions.
//
//   kind   tokens                          data
//   pair   prompt, then labels             the target's text
//   chat   up to the last label            the label ranges
//
// Without a tokenizer an item has no tokens, and its data is its text: a pair's prompt and
// completion, or the contents of a chat.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "data/scoring/question.h"
#include "data/shards/shard_set.h"
#include "data/tasks/record_content.h"
#include "data/tasks/task.h"

namespace baton {

enum class RecordKind : int64_t {
  kPair,
  kChat,
  // The chat format cannot encode it. It takes part in the choice of the splits, so that these are
  // the same for all models.
  kRejectedChat,
};

struct RecordMetadata {
  RecordHashes hashes;
  int64_t prompt_size = 0;  // The tokens before the first label, or without a tokenizer the bytes.
  RecordKind kind = RecordKind::kPair;
};

using RecordItem = ShardItem<RecordMetadata>;

// Returns the token budget that the item needs: its last label is no input.
inline int64_t CountRequiredTokens(const RecordItem& item) {
  return std::max(item.tokens.end - item.tokens.begin - 1, item.metadata.prompt_size);
}

class RecordEncoder {
 public:
  // Stores text. `chat_refusal` is empty, or the message with which to refuse chats.
  RecordEncoder(const DataOptions& options, std::string chat_refusal);
  // Stores tokens. `context` must outlive this object.
  explicit RecordEncoder(const TaskContext& context);

  const DataOptions& options() const { return options_; }
  const ShardSettings& settings() const { return settings_; }
  const std::string& chat_refusal() const { return chat_refusal_; }

  // Writes one item. Returns why the chat format rejects it, or an empty string. Thread-safe.
  std::string WriteItem(const RecordContent& content, ShardWriter& writer) const;

 private:
  void WritePair(const RecordContent& pair, ShardWriter& writer) const;

  const DataOptions& options_;
  const TaskContext* context_ = nullptr;
  ShardSettings settings_;
  std::string chat_refusal_;
};

// For shards of tokens.
Sample ReadRecordSample(const ShardSet& shards, int64_t item_index);
// A chat's question is its labelled sample, which has a loss but no answer.
Question ReadRecordQuestion(const ShardSet& shards, int64_t item_index,
                            const SpecialTokens& special_tokens);

// For shards of text. All contents of a chat are in the result's `prompt`.
RecordContent ReadRecordText(const ShardSet& shards, int64_t item_index);

}  // namespace baton
