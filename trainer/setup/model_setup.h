// The description of a model apart from its weight values, and how a new model is created.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "data/chat/chat_template.h"
#include "data/mix.h"
#include "data/tokenizer/tokenizer.h"
#include "dist/world/world.h"
#include "model/hub/hub.h"
#include "model/initialize.h"
#include "model/model.h"
#include "trainer/config/config.h"

namespace baton {

struct ModelSetup {
  Config config;
  Architecture backbone;
  Tokenizer tokenizer;
  bool uses_plain_prompts = false;  // Questions end without a GEN token (eval.prompt).
  bool is_memory_blanked = false;   // Every segment starts from the initial memory.
  DocumentSet trained_documents;    // Seen in training by this run or by its branch sources.
  ChatTemplate chat_template;       // The backbone's, the checkpoint's or data.chat_template's.
  // The weights answer in the chat format: they were last trained on chats, or are those of a
  // backbone with its own template and were never trained with GEN.
  bool is_chat_model = false;

  ModelSpec spec() const {
    return {backbone, config.model.memory, config.segment_length(), config.model.tuning,
            is_memory_blanked};
  }
  // Returns the BOS, EOS and GEN token ids of a decoder, or the classes of an encoder.
  SpecialTokens GetSpecialTokens() const;
  // Returns the format of `baton ask`'s prompts, or null if they are marked or plain. Throws a
  // UserError if eval.prompt is chat and the model has no recognised template.
  std::shared_ptr<const ChatFormat> FindPromptChatFormat() const;
  // Updates `is_chat_model` for a run of config.data.tasks. `has_chats` is true if its training
  // records include chats.
  void RecordTrainingFormat(bool has_chats);
};

// Returns the value of model.segment = auto: the largest length up to 512 that fits the backbone's
// positions and sliding window together with the memory's tokens.
int64_t GetDefaultSegmentLength(const Config& config, const Architecture& backbone);
// The same, up to `max_length`.
int64_t FitSegmentLength(const Config& config, const Architecture& backbone, int64_t max_length);

// The dialect in which a checkpoint with this backbone holds its tokenizer.
inline TokenizerDialect GetTokenizerDialect(const Architecture& backbone) {
  return backbone.has_legacy_tokenizer ? TokenizerDialect::kLegacy : TokenizerDialect::kTokenizers;
}

// The functions below may download model.pretrained, with a progress bar. If `activity` is not
// null, they record progress in it and throw StopRequestedError after a stop request.

// Returns the options for reading the training data on this rank alone.
PreparationOptions MakePreparationOptions(RankActivity* activity);

// Builds the setup from the config.json and tokenizer of model.pretrained or, without one, from the
// config's sizes and the training data. In the result, model.segment is never auto.
ModelSetup MakeModelSetup(const Config& config, RankActivity* activity = nullptr);

// Opens the weights of model.pretrained. The result has no weights if that is not set.
PartialWeightSource OpenPretrainedWeights(const Config& config, const ModelSpec& spec,
                                          RankActivity* activity = nullptr);
// Returns those weights, and random ones for all others.
WeightSource OpenInitialWeights(const Config& config, const ModelSpec& spec,
                                RankActivity* activity = nullptr);

// Loads OpenInitialWeights() into `model` on this rank alone.
void SetInitialWeights(const Config& config, Model& model);

}  // namespace baton
