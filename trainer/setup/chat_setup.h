// Chooses a model's chat template: that of data.chat_template, of its checkpoint or of its
// backbone.
#pragma once

#include <filesystem>

#include "trainer/setup/model_setup.h"

namespace baton {

// For a new model. `directory` has the files of model.pretrained, and is empty without one.
void InitializeChatTemplate(const std::filesystem::path& directory, ModelSetup& model_setup);

// For a checkpoint's model whose config was `stored`. Keeps its template unless data.chat_template
// names another. If it has none and the config may need one, reads that of model.pretrained.
void UpdateChatTemplate(const Config& stored, ModelSetup& model_setup);

// Returns `tokenizer` with the control tokens of data.chat_template that it lacks, for a model that
// is trained from scratch.
Tokenizer AddChatControlTokens(const Tokenizer& tokenizer, const DataOptions& options);

}  // namespace baton
