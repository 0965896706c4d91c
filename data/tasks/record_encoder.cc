#include "data/tasks/record_encoder.h"

#include <format>
#include <utility>

#include "base/strings.h"
#include "data/chat/chat_format.h"

namespace baton {
namespace {

// Change the number when InterpretRecord(), the items or the shards' summaries change.
std::string MakeRecordsKey(const FieldNames& names) {
  return std::format("records 2 {}", std::tie(names.prompt, names.completion, names.text,
                                              names.label, names.messages));
}

// Removes the text of an EOS token from the end of `completion`, since EOS is appended anyway.
std::string_view RemoveTrailingEos(std::string_view completion, const TaskContext& context) {
  std::vector<int32_t> ids = context.special_tokens.other_eos;
  ids.push_back(context.special_tokens.eos);
  const std::string_view text = completion.substr(0, completion.find_last_not_of(" \t\r\n") + 1);
  for (const int32_t id : ids) {
    const std::string_view eos = context.tokenizer.GetTokenBytes(id);
    if (id >= 0 && context.tokenizer.IsSpecial(id) && text.ends_with(eos))
      return text.substr(0, text.size() - eos.size());
  }
  return completion;
}

void WriteTextItem(const RecordContent& content, ShardWriter& writer) {
  std::string text = content.prompt;
  for (const ChatMessage& message : content.messages) text += message.content + '\n';
  writer.FinishItem(RecordMetadata{content.ComputeHashes(), std::ssize(text),
                                   content.is_chat() ? RecordKind::kChat : RecordKind::kPair},
                    text + content.completion);
}

std::vector<int32_t> ReadItemTokens(const ShardSet& shards, int64_t item_index) {
  const TokenRange range = shards.GetTokenRange(item_index);
  std::vector<int32_t> tokens(range.end - range.begin);
  shards.Read(range.begin, tokens);
  return tokens;
}

}  // namespace

RecordEncoder::RecordEncoder(const DataOptions& options, std::string chat_refusal)
    : options_(options),
      settings_{"reading data.records", MakeRecordsKey(options.fields)},
      chat_refusal_(std::move(chat_refusal)) {}

RecordEncoder::RecordEncoder(const TaskContext& context)
    : options_(context.options), context_(&context) {
  const SpecialTokens& tokens = context.special_tokens;
  if (tokens.chat_format == nullptr) chat_refusal_ = tokens.chat_refusal;
  settings_ = {
      "tokenizing data.records",
      std::format(
          "{} {} {}", MakeRecordsKey(options_.fields), ComputeTokenizerDigest(context.tokenizer),
          std::tuple(options_.version == 1, tokens.gen.value_or(-1), tokens.bos.value_or(-1),
                     tokens.eos, tokens.other_eos, tokens.classes, tokens.accepts_class_indices,
                     tokens.chat_format ? tokens.chat_format->digest() : "")),
      std::max(context.tokenizer.vocab_size(), std::ssize(tokens.classes))};
}

std::string RecordEncoder::WriteItem(const RecordContent& content, ShardWriter& writer) const {
  if (context_ == nullptr) {
    WriteTextItem(content, writer);
    return "";
  }
  if (!content.is_chat()) {
    WritePair(content, writer);
    return "";
  }
  const ChatFormat* format = context_->special_tokens.chat_format.get();
  // Without a format, OpenRecordFiles() refuses the data or skips all chats.
  const auto chat = format != nullptr ? format->EncodeChat(content.messages, context_->tokenizer)
                                      : std::unexpected(std::string());
  if (!chat) {
    writer.FinishItem(RecordMetadata{content.ComputeHashes(), 0, RecordKind::kRejectedChat});
    return chat.error();
  }
  const std::span<const TokenRange> ranges = chat->label_ranges;
  writer.AppendTokens(std::span(chat->ids).first(ranges.back().end));
  writer.FinishItem(RecordMetadata{content.ComputeHashes(), ranges[0].begin, RecordKind::kChat},
                    ViewBytes(ranges));
  return "";
}

void RecordEncoder::WritePair(const RecordContent& pair, ShardWriter& writer) const {
  const SpecialTokens& special_tokens = context_->special_tokens;
  const std::string_view target = RemoveTrailingEos(pair.completion, *context_);
  const std::vector<int32_t> prompt = special_tokens.EncodePrompt(pair.prompt, context_->tokenizer);
  writer.AppendTokens(prompt);
  writer.AppendTokens(special_tokens.EncodeAnswer(options_.version == 1 ? pair.completion : target,
                                                  context_->tokenizer));
  writer.FinishItem(RecordMetadata{pair.ComputeHashes(), std::ssize(prompt)}, target);
}

Sample ReadRecordSample(const ShardSet& shards, int64_t item_index) {
  const auto metadata = shards.ReadMetadata<RecordMetadata>(item_index);
  Sample sample(ReadItemTokens(shards, item_index), 0);
  if (metadata.kind == RecordKind::kPair) {
    sample.set_label_count(sample.size() - metadata.prompt_size);
    return sample;
  }
  const std::string data = shards.ReadData(item_index);
  for (std::string_view bytes = data; !bytes.empty();)
    sample.AddLabelRange(ConsumeValue<TokenRange>(bytes));
  return sample;
}

Question ReadRecordQuestion(const ShardSet& shards, int64_t item_index,
                            const SpecialTokens& special_tokens) {
  const auto metadata = shards.ReadMetadata<RecordMetadata>(item_index);
  if (metadata.kind == RecordKind::kChat)
    return {.prompt = ReadRecordSample(shards, item_index), .task = "records"};
  std::vector<int32_t> prompt = ReadItemTokens(shards, item_index);
  const std::vector<int32_t> labels(prompt.begin() + metadata.prompt_size, prompt.end());
  prompt.resize(metadata.prompt_size);
  const std::string target = shards.ReadData(item_index);
  return {.prompt = Sample(std::move(prompt), 0),
          .task = "records",
          .target = special_tokens.is_plain() ? std::string(Trim(target)) : target,
          .context_length = metadata.prompt_size - (special_tokens.gen ? 1 : 0),
          .labels = special_tokens.classes.empty() ? labels : std::vector<int32_t>(),
          .min_decode_tokens = std::ssize(labels)};
}

RecordContent ReadRecordText(const ShardSet& shards, int64_t item_index) {
  const int64_t prompt_bytes = shards.ReadMetadata<RecordMetadata>(item_index).prompt_size;
  const std::string text = shards.ReadData(item_index);
  return {text.substr(0, prompt_bytes), text.substr(prompt_bytes)};
}

}  // namespace baton
