// `baton ask`: processes a document in constant memory, and answers questions about it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "dist/world/world.h"

namespace baton {

struct AskRequest {
  std::string model;
  std::vector<std::string> overrides;
  std::string context_path;  // A text file, or "-" for standard input. Optional for a chat model.
  std::string memory_path;   // Instead of `context_path`: a file that `save_path` produced.
  std::string save_path;     // If not empty, where to save the memory state after the document.
  std::optional<std::string> system_message;  // For a chat model.
  std::vector<std::string> questions;
  double temperature = 0;  // 0 is greedy decoding.
  double top_p = 1;
  std::optional<int64_t> seed;        // For sampling. Random if empty.
  std::optional<int64_t> max_tokens;  // Takes precedence over eval.max_answer.
  bool json = false;
};

// Collective. Rank 0 prints each answer on standard output while it is generated. The questions are
// independent: the model sees the document and one question at a time.
void RunAskCommand(const World& world, const AskRequest& request);

}  // namespace baton
