#include "data/tasks/record_content.h"

#include <algorithm>
#include <format>
#include <utility>

#include "base/text_bytes.h"

namespace baton {
namespace {

std::string JoinPromptMessages(const std::vector<ChatMessage>& messages) {
  std::vector<std::string_view> contents;
  for (const ChatMessage& message : messages) {
    if (message.role != "assistant") contents.push_back(Trim(message.content));
  }
  return JoinStrings(contents, "\n");
}

// One field may have two meanings, as with data.fields.text = prompt.
bool IsClassificationRecord(const Record& record, const FieldNames& names) {
  const auto has_field = [&](const std::string& name) { return record.fields.contains(name); };
  if (has_field(names.completion) && names.completion != names.label) return false;
  return !has_field(names.prompt) || (names.prompt == names.text && has_field(names.label));
}

std::expected<RecordContent, std::string> InterpretPair(Record& record, const FieldNames& names) {
  if (record.problem.empty() && record.fields.empty()) {
    return std::unexpected(
        std::format(R"(it needs "{}" and "{}", or "{}" and "{}", as strings, or a list "{}"{}{})",
                    names.prompt, names.completion, names.text, names.label, names.messages,
                    record.field_names.empty() ? "" : "; its fields are ",
                    RemoveControlCharacters(record.field_names)));
  }
  const bool is_classification = IsClassificationRecord(record, names);
  const std::string& input_name = is_classification ? names.text : names.prompt;
  const std::string& output_name = is_classification ? names.label : names.completion;
  if (std::string problem = FindUnusableField(record, {input_name, output_name}); !problem.empty())
    return std::unexpected(std::move(problem));
  const std::string& output = record.fields[output_name];
  std::string completion(is_classification ? Trim(output) : output);
  return RecordContent{std::move(record.fields[input_name]), std::move(completion)};
}

std::expected<RecordContent, std::string> InterpretChat(std::vector<ChatMessage> messages) {
  for (const ChatMessage& message : messages) {
    if (message.role != "system" && message.role != "user" && message.role != "assistant") {
      return std::unexpected(
          std::format("a message has the role \"{:.40}\", not system, user or assistant",
                      RemoveControlCharacters(message.role)));
    }
  }
  while (!messages.empty() && messages.back().role != "assistant") messages.pop_back();
  if (messages.empty()) return std::unexpected("its chat has no assistant turn");
  const auto is_blank_answer = [](const ChatMessage& message) {
    return message.role == "assistant" && Trim(message.content).empty();
  };
  if (std::ranges::any_of(messages, is_blank_answer))
    return std::unexpected("its chat has an empty assistant turn");
  return RecordContent{.messages = std::move(messages)};
}

}  // namespace

RecordHashes RecordContent::ComputeHashes() const {
  if (!is_chat()) {
    const uint64_t prompt_hash = HashText(prompt);
    return {prompt_hash, HashText(Trim(prompt)), HashText(completion, prompt_hash)};
  }
  const uint64_t prompt_hash = HashText(JoinPromptMessages(messages));
  uint64_t chat_hash = prompt_hash;
  for (const ChatMessage& message : messages)
    chat_hash = HashText(message.content, HashText(message.role, chat_hash));
  return {prompt_hash, prompt_hash, chat_hash};
}

std::expected<RecordContent, std::string> InterpretRecord(Record record, const FieldNames& names) {
  std::expected<RecordContent, std::string> pair = InterpretPair(record, names);
  if (pair || !record.messages) return pair;
  return std::move(*record.messages).and_then(InterpretChat);
}

}  // namespace baton
