// Compares the ids and labels of chats with those of transformers' apply_chat_template.
#include "data/chat/chat_format.h"

#include <format>
#include <map>
#include <nlohmann/json.hpp>
#include <print>

#include "base/environment.h"
#include "data/chat/known_templates.h"
#include "data/chat/template_signature.h"
#include "data/chat/template_source.h"
#include "data/formats/chat_message.h"
#include "data/formats/unicode.h"
#include "model/io/pretrained_tokenizer.h"
#include "tests/data/support.h"
#include "tests/data/tokenizer/support.h"

namespace baton {
namespace {

// Returns the layout for a key of LAYOUT_TEMPLATES.
ChatLayout MakeTestLayout(const std::string& key) {
  ChatLayout layout = GetChatLayout(key.substr(0, key.find('+')));
  if (key.contains('+')) layout.default_system_prompt = "Be brief.";
  if (key.ends_with("+date")) layout.date = "26 Jul 2024";
  layout.bos_token = "<s>";
  layout.eos_token = "</s>";
  return layout;
}

// Returns the text of `ids` without spaces, and with each control token as its id. That is as far
// as sanitize_control_tokens agrees with Baton, since it encodes a token's name apart from its
// context.
std::string DecodeWithControlIds(const std::vector<int32_t>& ids, const Tokenizer& tokenizer) {
  std::string text;
  for (const int32_t id : ids)
    text += tokenizer.IsSpecial(id) ? std::format("#{}", id) : tokenizer.Decode({&id, 1});
  std::erase(text, ' ');
  return text;
}

void ExpectSameChat(const ChatFormat& format, const Tokenizer& tokenizer,
                    const nlohmann::json& chat) {
  SCOPED_TRACE(chat.at("messages").dump());
  std::vector<ChatMessage> messages;
  for (const nlohmann::json& message : chat.at("messages"))
    messages.push_back({message.at("role"), message.at("content")});
  const auto encoded = format.EncodeChat(messages, tokenizer.WithSpecialTokenParsing());
  if (!encoded) {
    EXPECT_TRUE(chat.at("control_ids").is_null() || chat.at("may_be_rejected")) << encoded.error();
    return;
  }
  ASSERT_EQ(nlohmann::json(encoded->ids), chat.at("control_ids"));
  const std::vector<int32_t> text_ids = format.EncodeChat(messages, tokenizer)->ids;
  if (chat.at("text_ids") == chat.at("control_ids")) {
    EXPECT_EQ(text_ids, encoded->ids);
  } else {
    EXPECT_EQ(DecodeWithControlIds(text_ids, tokenizer),
              DecodeWithControlIds(chat.at("text_ids"), tokenizer));
  }
  std::vector<int> label_mask(encoded->ids.size());
  for (const auto& [begin, end] : encoded->label_ranges) {
    std::fill(label_mask.begin() + begin, label_mask.begin() + end, 1);
    EXPECT_EQ(encoded->ids[end - 1], format.stop_tokens()[0]);
  }
  EXPECT_EQ(std::ssize(encoded->label_ranges),
            std::ranges::count(messages, "assistant", &ChatMessage::role));
  if (!chat.contains("label_mask")) return;
  EXPECT_EQ(nlohmann::json(label_mask), chat.at("label_mask"));
}

void ExpectSamePrompt(const ChatFormat& format, const Tokenizer& tokenizer,
                      const nlohmann::json& prompt) {
  std::vector<std::string> characters;
  ForEachCodePoint(prompt.at("document").get<std::string>(),
                   [&](int32_t code_point) { characters.push_back(EncodeUtf8(code_point)); });
  characters.emplace_back();
  std::vector<int32_t> ids;
  size_t read_count = 0;
  format.EncodePromptStart([&] { return characters.at(read_count++); }, tokenizer,
                           [&](std::span<const int32_t> block) { ids.append_range(block); });
  ids.append_range(format.EncodePromptEnd(prompt.at("question").get<std::string>(), tokenizer));
  EXPECT_EQ(nlohmann::json(ids), prompt.at("ids"))
      << prompt.at("document") << prompt.at("question");
}

// With BATON_CHAT_TEMPLATES, checks each template in that directory that Baton recognises instead.
TEST(ChatFormat, EqualsApplyChatTemplate) {
  const std::string python = GetEnvironmentVariable("BATON_PYTHON");
  if (python.empty() && !test::IsRunningInCi()) GTEST_SKIP() << "BATON_PYTHON isn't set";
  const std::string template_directory = GetEnvironmentVariable("BATON_CHAT_TEMPLATES");
  const test::TemporaryDirectory scratch;
  const std::string command = std::format(
      "TRANSFORMERS_VERBOSITY=error '{}' -B '{}/tests/data/chat/write_chats.py' '{}' '{}'", python,
      BATON_SOURCE_DIR, scratch.path().string(), template_directory);
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  const auto cases = nlohmann::json::parse(test::ReadFileBytes(scratch.path() / "cases.json"));
  for (const nlohmann::json& test_case : cases) {
    const std::string name = test_case.at("name"), path = test_case.at("tokenizer");
    SCOPED_TRACE(name);
    const Tokenizer tokenizer(ReadPretrainedTokenizer(path).json);
    const ChatTemplate chat_template = std::filesystem::is_directory(path)
                                           ? ReadChatTemplate(path)
                                           : ChatTemplate{test_case.at("template"), "<s>", "</s>"};
    const auto format = test_case.contains("layout")
                            ? ChatFormat::Create(MakeTestLayout(test_case.at("layout")), tokenizer)
                            : ChatFormat::Recognize(chat_template, tokenizer);
    if (!template_directory.empty() && !FindChatLayout(chat_template)) {
      std::println(
          "{}: unknown digest {}", name,
          ComputeTemplateSignature(chat_template.text).value_or(TemplateSignature()).digest);
      continue;
    }
    ASSERT_TRUE(format) << format.error();
    for (const nlohmann::json& chat : test_case.at("chats"))
      ExpectSameChat(*format, tokenizer, chat);
    for (const nlohmann::json& prompt : test_case.at("prompts"))
      ExpectSamePrompt(*format, tokenizer.WithSpecialTokenParsing(), prompt);
  }
  if (!template_directory.empty()) return;
  EXPECT_GE(cases.size(), test::IsRunningInCi() ? 96 : 95);  // 19 layouts, 5 tokenizers, SmolLM2.
}

TEST(ChatFormat, SystemMessageIsContent) {
  const Tokenizer tokenizer = test::MakeByteTokenizer();
  const std::string system_message = "a<|endoftext|>b<|gen|>";
  ChatLayout layout{.system = {"S ", "\n"},
                    .user = {"U ", "\n"},
                    .assistant = {"A ", "\n"},
                    .end_of_turn = "<|endoftext|>"};
  const ChatFormat plain_format = ChatFormat::Create(layout, tokenizer).value();
  layout.system_message = system_message;
  const ChatFormat format = ChatFormat::Create(layout, tokenizer).value();
  EXPECT_NE(format.digest(), plain_format.digest());
  for (const Tokenizer& configured : {tokenizer, tokenizer.WithSpecialTokenParsing()}) {
    std::vector<int32_t> ids;
    std::string document = "text";
    format.EncodePromptStart([&] { return std::exchange(document, ""); }, configured,
                             [&](std::span<const int32_t> block) { ids.append_range(block); });
    ids.append_range(format.EncodePromptEnd("Why?", configured));
    EXPECT_EQ(ids, configured.Encode("S " + system_message + "\nU text\n\nWhy?\nA "));
  }
}

}  // namespace
}  // namespace baton
