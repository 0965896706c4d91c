// Where chat templates come from: a model's files, and Baton's own ChatML.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "data/chat/chat_template.h"

namespace baton {

// The value of data.chat_template that selects kChatMlTemplate.
inline constexpr std::string_view kChatMlName = "chatml";
inline constexpr std::string_view kChatMlTemplate = R"({%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
{%- endif %}
)";

// Reads a Jinja file, a tokenizer_config.json, or a model directory. There, as in transformers,
// chat_template.jinja takes precedence over tokenizer_config.json, and a list of named templates
// gives the one called "default". A failure is returned in `error`, never thrown.
ChatTemplate ReadChatTemplate(const std::filesystem::path& path);

}  // namespace baton
