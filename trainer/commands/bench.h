// `baton bench`: times training, evaluation or generation at a config's last curriculum stage.
#pragma once

#include <cstdint>
#include <string>

#include "dist/world/world.h"
#include "trainer/config/config.h"
#include "trainer/config/enums.h"

namespace baton {

// The work of one step.
enum class BenchJobKind {
  kTrain,     // One optimizer step.
  kEval,      // Answers train.batch questions.
  kGenerate,  // Decodes eval.max_answer tokens after each of train.batch prompts of half a segment.
};

template <>
inline constexpr auto kEnumNames<BenchJobKind> =
    std::to_array<EnumName<BenchJobKind>>({{BenchJobKind::kTrain, "train"},
                                           {BenchJobKind::kEval, "eval"},
                                           {BenchJobKind::kGenerate, "generate"}});

struct BenchRequest {
  BenchJobKind job = BenchJobKind::kTrain;
  int64_t step_count = 5;  // Timed, after a warm-up.
  std::string trace_path;  // If not empty, receives the trace of one more training step.
  bool print_json = false;
};

// Collective. Rank 0 prints the results on standard output.
void RunBenchCommand(const World& world, const Config& config, const BenchRequest& request);

}  // namespace baton
