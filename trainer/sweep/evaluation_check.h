// Checks an evaluation against a trial, and identifies its inputs, without running the model.
#pragma once

#include "base/error.h"
#include "dist/world/world.h"
#include "trainer/setup/model_setup.h"
#include "trainer/store/run_directory.h"
#include "trainer/sweep/results.h"

namespace baton {

// Returns the overrides with which to load a trial for `request`: `settings`, and then its own.
std::vector<std::string> ListModelOverrides(const std::vector<std::string>& settings,
                                            const EvalRequest& request);

// Returns `error`, with the name of `evaluation` if it has one.
UserError MakeEvaluationError(const Evaluation& evaluation, const UserError& error);

// Returns a digest of the files that `text_path` selects, or throws a UserError if it selects none.
std::string ComputeTextDigest(const World& world, const ModelSetup& model_setup,
                              const std::string& text_path);

// Returns CompletedEvaluation::digest, of the inputs and of the decoding options in `config`.
std::string ComputeEvaluationDigest(const std::string& input_digest, const Config& config);

// Opens each distinct input only once.
class EvaluationChecker {
 public:
  struct Digests {
    std::string input, evaluation;  // The argument and the result of ComputeEvaluationDigest().
  };

  explicit EvaluationChecker(const World& world) : world_(world) {}

  const World& world() const { return world_; }

  // Collective. Returns the digests that `evaluation` would have for a checkpoint with the setup
  // `trained`, under the overrides `settings`. Throws a UserError if it would refuse to run.
  Digests Check(const ModelSetup& trained, const std::vector<std::string>& settings,
                const Evaluation& evaluation);

 private:
  using InputKey = std::pair<DataOptions, StoredOptions>;

  const World& world_;
  std::vector<std::pair<InputKey, std::string>> input_digests_;
};

// Returns true if best.h5 is intact, and has its backbone file if it needs one.
bool HasValidBestModel(const RunDirectory& run);

// Returns true if the trial has completed `evaluation`, but with another digest than `digest`, or
// if one of its output files has been deleted since. A result without a digest is not stale.
bool IsStale(const std::filesystem::path& trial_directory, const Evaluation& evaluation,
             const std::string& digest);

}  // namespace baton
