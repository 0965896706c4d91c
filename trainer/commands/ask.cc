#include "trainer/commands/ask.h"

#include <algorithm>
#include <map>
#include <print>
#include <random>

#include "base/files.h"
#include "base/paths.h"
#include "base/random.h"
#include "base/strings.h"
#include "trainer/commands/ask_answer.h"
#include "trainer/commands/ask_memory.h"
#include "trainer/commands/ask_prompt.h"
#include "trainer/store/hdf5.h"
#include "trainer/store/trained_model.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// The checks that need no model.
void CheckAskRequest(const World& world, const AskRequest& request) {
  if (request.questions.empty() && request.save_path.empty())
    throw UserError("give a question, or --save");
  if (!request.save_path.empty() && request.context_path.empty() && request.memory_path.empty())
    throw UserError("--save needs a document; give --context");
  if (request.top_p < 1 && request.temperature == 0)
    throw UserError("--top-p applies only to sampling; add a --temperature above 0, such as 1");
  ThrowIfExists(request.save_path);
  // Verify that `save_path` is writable now, because processing the document can take hours.
  if (!request.save_path.empty() && world.rank() == 0) {
    RemoveStaleTemporaryFiles(request.save_path);
    Hdf5Writer{request.save_path};
  }
}

void CheckModelSupportsRequest(const AskRequest& request, const ModelSetup& model_setup,
                               bool is_chat, bool is_question_first) {
  if (!is_chat && request.context_path.empty() && request.memory_path.empty())
    throw UserError(
        "give --context or --memory; only a chat model with a recognised template answers without "
        "a document");
  if (!is_chat && request.system_message)
    throw UserError(
        "--system needs the chat format; for a model with a chat template, add eval.prompt=chat");
  if (is_chat && std::ranges::any_of(request.questions, [](const std::string& question) {
        return Trim(question).empty();
      }))
    throw UserError("a question is empty");
  if (model_setup.backbone.head_kind() == HeadKind::kClassifier && request.temperature > 0)
    throw UserError("--temperature needs a decoder, and this model is a classifier");
  if (request.save_path.empty()) return;
  if (model_setup.backbone.segment_framing() == SegmentFraming::kClsSep) {
    throw UserError(
        "an encoder's memory can't be saved: its segments are counted back from the question's "
        "end");
  }
  if (is_question_first) {
    throw UserError(
        "this model reads the question before the document, so one memory can't serve every "
        "question; to save that of a document that starts with its question, add "
        "data.question_first=false");
  }
}

uint64_t ChooseSamplingSeed(const AskRequest& request) {
  if (request.seed) return *request.seed;
  if (request.temperature == 0) return 0;
  const uint64_t seed = std::random_device()();
  Log("sampling with --seed {}", seed);
  return seed;
}

}  // namespace

void RunAskCommand(const World& world, const AskRequest& request) {
  CheckAskRequest(world, request);
  const bool loads_memory = !request.memory_path.empty();
  const bool saves_memory = world.rank() == 0 && !request.save_path.empty();
  const TrainedModel trained(world, request.model, request.overrides,
                             {.hashes_weights = loads_memory || saves_memory,
                              .format_digest_suffix = FormatMemorySettings});
  const bool reads_document = !request.context_path.empty();
  if (!reads_document && world.rank() > 0) return;
  const ModelSetup& model_setup = trained.model_setup();
  const DataOptions& data_options = model_setup.config.data;
  // A saved memory keeps its format, whatever the model's default is.
  SavedMemory memory =
      loads_memory
          ? LoadMemory(request.memory_path, trained.model(), model_setup, trained.weights_digest())
          : SavedMemory{.chat_format = model_setup.FindPromptChatFormat()};
  const bool is_chat = memory.chat_format != nullptr;
  const bool is_question_first =
      !is_chat && data_options.question_first && HasLongContextTask(data_options.tasks);
  CheckModelSupportsRequest(request, model_setup, is_chat, is_question_first);
  if (is_question_first && loads_memory)
    Log("this model expects the saved document to start with the question");

  const Evaluator evaluator(trained.model(), model_setup, trained.runtime());
  const std::string context_path =
      request.context_path == "-" ? kStandardInputPath : request.context_path;
  const int pipeline_size = reads_document ? evaluator.GetPipelineSizeForFile(context_path) : 1;
  if (world.rank() >= pipeline_size) return;
  const PromptEncoder encoder(model_setup, is_chat, request.system_message);
  const Sample document = reads_document ? encoder.EncodeDocument(context_path) : Sample();
  if (reads_document && !is_question_first)
    memory.document = PrefillDocument(document, pipeline_size, evaluator);
  if (saves_memory) {
    SaveMemory(request.save_path, memory, trained.weights_digest());
    Log("saved the memory of {} tokens in {}", memory.document.token_count(), request.save_path);
  }

  AnswerOptions options{
      .decoding = {.temperature = request.temperature,
                   .top_p = request.top_p,
                   .chat_format = memory.chat_format},
      .max_tokens = request.max_tokens ? request.max_tokens : model_setup.config.eval.max_answer,
      .json = request.json};
  const uint64_t seed = ChooseSamplingSeed(request);
  std::map<std::string, int64_t> repeat_counts;
  for (const std::string& question : request.questions) {
    const std::string_view text = data_options.trim_question ? Trim(question) : question;
    if (reads_document && is_question_first)
      memory.document =
          PrefillDocument(encoder.PrependQuestion(document, text), pipeline_size, evaluator);
    if (world.rank() > 0) continue;
    if (is_chat && !request.json && !repeat_counts.empty()) std::print("\n");
    // An answer doesn't depend on the other questions, but a repeated question gets a new sample.
    options.decoding.seed = DeriveSeed(seed, HashText(question), repeat_counts[question]++);
    PrintAnswer(evaluator, memory.document, question,
                encoder.EncodeQuestion(text, reads_document || loads_memory), options);
  }
}

}  // namespace baton
