// Which templates are recognised, where they are read from, and what the refusals say.
#include <nlohmann/json.hpp>

#include "data/chat/chat_format.h"
#include "data/chat/known_templates.h"
#include "data/chat/template_signature.h"
#include "data/chat/template_source.h"
#include "data/formats/chat_message.h"
#include "tests/data/support.h"

namespace baton {
namespace {

// Returns Baton's ChatML template with `replacement` for the first `original`.
std::string EditChatMl(std::string_view original, std::string_view replacement) {
  std::string text(kChatMlTemplate);
  return text.replace(text.find(original), original.size(), replacement);
}

std::string AddDefaultPrompt(std::string_view literal) {
  return EditChatMl("in messages %}",
                    std::format("in messages %}}{{% if loop.first and messages[0].role != 'system' "
                                "%}}{{{{ '<|im_start|>system\n{}<|im_end|>\n' }}}}{{% endif %}}",
                                literal));
}

// Its ids below 256 are bytes.
Tokenizer MakeChatMlTokenizer() {
  nlohmann::json json = nlohmann::json::parse(test::MakeByteTokenizer().json());
  for (const char* text : {"<|im_start|>", "<|im_end|>"})
    json["added_tokens"].push_back({{"content", text}, {"special", true}});
  return Tokenizer(json.dump());
}

TEST(ChatRecognition, AcceptsDifferencesThatChangeNoOutput) {
  for (const std::string& text : {
           std::string(kChatMlTemplate),
           std::string("{% for message in messages %}\r\n<|im_start|>{{ message['role'] }}\r\n"
                       "{{message[\"content\"]}}<|im_end|>\r\n  {% endfor %}\r\n"
                       "{% if (add_generation_prompt) +%}<|im_start|>assistant\n{% endif %}\n"),
           EditChatMl("{%- endfor", "{#- it's {% a %} -#}  \n{% endfor"),
           EditChatMl("+ message.content +",
                      "}}{% generation %}{{ message.content }}"
                      "{%- endgeneration -%}  {{ '' +"),
           EditChatMl("'\\n'", "\"\\u000a\\\n\""),
           "{% if tools %}{% for t in tools %}{{ t }}{% else %}{% endfor %}{% endif %}" +
               std::string(kChatMlTemplate),
           EditChatMl("{%- endfor",
                      "{%- if message.role == 'tool' or (x and message.tool_calls) %}"
                      "{{ {'a': {'b': '}}'}} }}{% endif %}{%- endfor"),
           EditChatMl("if add_generation_prompt",
                      "if not tools is none %}x{% elif add_generation_prompt"),
       }) {
    const std::optional<ChatLayout> layout = FindChatLayout({text});
    ASSERT_TRUE(layout) << text;
    EXPECT_EQ(layout->name, "ChatML");
    EXPECT_FALSE(layout->default_system_prompt);
  }
}

TEST(ChatRecognition, RefusesDifferencesThatCanChangeTheOutput) {
  for (const std::string& text : {
           EditChatMl("message.content", "message.content | trim"),
           EditChatMl("<|im_end|>\\n", "<|im_end|>"),
           EditChatMl("{{- '<|im_start|>'", "{{ '<|im_start|>'"),
           EditChatMl("{%- endfor", "{% endfor"),
           EditChatMl("in messages", "in messages[1:]"),
           EditChatMl("assistant\\n", "assistant\\n<think>"),
           EditChatMl("'<|im_end|>\\n' }}", "'<|im_end|>\\n' if x }}"),
           EditChatMl("{%- endfor", "{%- if tools or x %}a{% endif %}{%- endfor"),
           EditChatMl("{%- endfor", "{%- if tools and a if b else c %}a{% endif %}{%- endfor"),
           EditChatMl("{%- endfor", "{%- if tools %}{% else %}a{% endif %}{%- endfor"),
           "{% set tools = [1] %}{% if tools %}a{% endif %}" + std::string(kChatMlTemplate),
           "{% set system_message = 'a' %}" + std::string(kChatMlTemplate),
           "<|im_start|>system\nAlways.<|im_end|>\n" + std::string(kChatMlTemplate),
           std::string(kChatMlTemplate) + "\n\n",
           AddDefaultPrompt("a' + x + 'b"),
           EditChatMl("{%- endfor %}", ""),
           EditChatMl("{%- endfor %}", "{% endif %}"),
       }) {
    EXPECT_FALSE(FindChatLayout({text})) << text;
  }
  for (size_t size = 0; size + 1 < kChatMlTemplate.size(); ++size)
    EXPECT_FALSE(FindChatLayout({std::string(kChatMlTemplate.substr(0, size))})) << size;
}

TEST(ChatRecognition, TakesTheDefaultsFromTheTemplate) {
  EXPECT_EQ(FindChatLayout({AddDefaultPrompt("It\\'s \\\\boxed{}\\t\u00e9")})
                .value()
                .default_system_prompt,
            "It's \\boxed{}\t\u00e9");
  const auto signature =
      ComputeTemplateSignature(
          "{% set today = strftime_now('%Y-%m-%d') %}{% set default_system_message = 'On ' + today "
          "%}"
          "{% set date_string = '1 May' %}{% if messages[0]['content'] is string %}"
          "{{ raise_exception('No') }}{% elif a %}b{% endif %}{{ a ~ b + (c + d) | trim }}"
          "{% if x[1:] | length >= 2 %}{% elif builtin_tools is defined %}{% else %}{% endif %}")
          .value();
  EXPECT_EQ(signature.default_system_prompt, "On 2024-07-26");
  EXPECT_EQ(signature.date, "1 May");
  // If this changes, so may the digests of known_templates.cc, whose templates aren't at hand.
  EXPECT_EQ(signature.digest, "8c6c26ba0b2f7810");
}

TEST(ChatRecognition, RefusalsSayWhatToDo) {
  const auto get_refusal = [](const ChatTemplate& chat_template) {
    const std::string refusal =
        ChatFormat::Recognize(chat_template, test::MakeByteTokenizer()).error();
    EXPECT_TRUE(refusal.contains("a prompt and a completion")) << refusal;
    return refusal;
  };
  EXPECT_TRUE(get_refusal({}).contains("has no chat template"));
  EXPECT_TRUE(get_refusal({"{{ messages }}"}).contains("set data.chat_template to chatml"));
  EXPECT_TRUE(get_refusal({.error = "a.json: bad"}).contains("a.json: bad"));
  EXPECT_TRUE(get_refusal({std::string(kChatMlTemplate)}).contains("lacks <|im_end|>"));
}

TEST(ChatFormat, ReportsUnusableChatsAndDecodesAnswers) {
  const Tokenizer tokenizer = MakeChatMlTokenizer();
  const ChatFormat format =
      ChatFormat::Recognize({std::string(kChatMlTemplate), "", "<|endoftext|>"}, tokenizer).value();
  const auto get_reason = [&](const std::vector<ChatMessage>& messages) {
    return format.EncodeChat(messages, tokenizer).error_or("");
  };
  EXPECT_EQ(get_reason({}), "it has no assistant's turn");
  EXPECT_EQ(get_reason({{"user", "a"}}), "it has no assistant's turn");
  EXPECT_TRUE(get_reason({{"tool", "a"}, {"assistant", "b"}}).contains("a role other than"));
  EXPECT_EQ(tokenizer.Decode(format.stop_tokens()), "<|im_end|><|endoftext|>");
  EXPECT_EQ(format.DecodeAnswer(std::vector<int32_t>{' ', 'a', '\n', 'b', format.stop_tokens()[0]},
                                tokenizer),
            "a\nb");
  std::string document = " \n";
  format.EncodePromptStart([&] { return std::exchange(document, ""); }, tokenizer,
                           [](auto) { ADD_FAILURE() << "a blank document has ids"; });
  EXPECT_NE(ChatFormat::Recognize({AddDefaultPrompt("a")}, tokenizer)->digest(),
            ChatFormat::Recognize({AddDefaultPrompt("b")}, tokenizer)->digest());
}

TEST(ChatTemplateFiles, AreReadAsTransformersReadsThem) {
  const test::TemporaryDirectory scratch;
  EXPECT_EQ(ReadChatTemplate(scratch.path()), ChatTemplate());
  const auto config = scratch.WriteFile("tokenizer_config.json",
                                        R"({"eos_token": "E", "bos_token": {"content": "B"},
    "chat_template": [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]})");
  EXPECT_EQ(ReadChatTemplate(scratch.path()), (ChatTemplate{"a", "B", "E"}));
  EXPECT_EQ(ReadChatTemplate(config).text, "a");
  const auto file = scratch.WriteFile("chat_template.jinja", "\xEF\xBB\xBF{{ c }}");
  EXPECT_EQ(ReadChatTemplate(scratch.path()), (ChatTemplate{"{{ c }}", "B", "E"}));
  EXPECT_EQ(ReadChatTemplate(file).text, "{{ c }}");
  scratch.WriteFile("chat_template.jinja", "caf\xE9");
  EXPECT_TRUE(ReadChatTemplate(scratch.path()).error.contains("not UTF-8"));
  scratch.WriteFile("tokenizer_config.json", R"({"chat_template": 1})");
  EXPECT_TRUE(ReadChatTemplate(config).error.contains("tokenizer_config.json"));
}

}  // namespace
}  // namespace baton
