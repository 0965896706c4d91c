// The memory of a document in `baton ask`, and the file that --save writes it to.
#pragma once

#include <memory>
#include <string>

#include "trainer/eval/evaluator.h"

namespace baton {

// A document after Evaluator::Prefill(). Each question is appended to `remainder`, the tokens that
// have not been processed yet.
struct PrefilledDocument {
  int64_t token_count() const { return history.token_count + remainder.size(); }

  SegmentHistory history;
  Sample remainder;
};

// Collective over `pipeline_size` ranks. Rank 0 gets the result.
PrefilledDocument PrefillDocument(const Sample& document, int pipeline_size,
                                  const Evaluator& evaluator);

// Returns every setting that a saved memory state depends on. They are hashed with the weights.
std::string FormatMemorySettings(const Model& model);

struct SavedMemory {
  PrefilledDocument document;
  // The format in which the document starts a user's message. Null for marked and plain prompts.
  std::shared_ptr<const ChatFormat> chat_format;
};

// Writes `memory` as an HDF5 file. The state tensors are stored without their batch dimension.
void SaveMemory(const std::string& path, const SavedMemory& memory,
                const std::string& model_digest);

// Reads a file from SaveMemory(). Throws a UserError if a different model, settings or chat
// template produced it, or if its format conflicts with eval.prompt.
SavedMemory LoadMemory(const std::string& path, const Model& model, const ModelSetup& model_setup,
                       const std::string& model_digest);

}  // namespace baton
