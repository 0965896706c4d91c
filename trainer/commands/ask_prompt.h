// The token ids of `baton ask`'s prompts: a document, followed by one question at a time.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/sample.h"
#include "trainer/setup/model_setup.h"

namespace baton {

inline constexpr const char* kStandardInputPath = "/dev/stdin";

class PromptEncoder {
 public:
  // `is_chat` requires a recognised chat template, and `system_message` requires `is_chat`.
  PromptEncoder(const ModelSetup& model_setup, bool is_chat,
                const std::optional<std::string>& system_message);

  // Returns the start of each prompt about the file `path`. Throws a UserError if it has no text.
  Sample EncodeDocument(const std::string& path) const;
  // Returns the rest of the prompt. Without a document that is all of it, which requires a chat.
  std::vector<int32_t> EncodeQuestion(std::string_view question, bool follows_document) const;
  // Inserts `question` before `document`, as training does with data.question_first. A document
  // that already starts with the question is returned unchanged.
  Sample PrependQuestion(const Sample& document, std::string_view question) const;

 private:
  Tokenizer tokenizer_;
  SpecialTokens special_tokens_;
  std::shared_ptr<const ChatFormat> chat_format_;  // Null for marked and plain prompts.
};

}  // namespace baton
