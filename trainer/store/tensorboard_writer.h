// Writes scalars and hyperparameters to a TensorBoard event file.
#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

namespace baton {

// Write errors are ignored, since metrics.jsonl has the same values.
class TensorBoardWriter {
 public:
  // Creates an event file in `directory`. Its SessionLog START event makes TensorBoard discard the
  // events after `step` in earlier files.
  TensorBoardWriter(const std::filesystem::path& directory, int64_t step);

  void WriteScalars(int64_t step, const std::map<std::string, double>& scalars);
  // A value that is a number's text is written as a number.
  void WriteHyperparameters(const std::map<std::string, std::string>& hyperparameters);

 private:
  void WriteEvent(int64_t step, const std::string& content);

  std::ofstream file_;
};

// Replaces the event files in `destination` with those in `source`, cut after `step`.
void CopyTensorBoardEvents(const std::filesystem::path& source,
                           const std::filesystem::path& destination, int64_t step);

// Makes `run_directory`/final a TensorBoard run with `hyperparameters` and with `scores` at `step`,
// in place of an earlier one. It is apart from the run's own events because TensorBoard keeps a
// run's first hyperparameters, and a trial's events start with those of its shared stages.
void WriteFinalScores(const std::filesystem::path& run_directory,
                      const std::map<std::string, std::string>& hyperparameters, int64_t step,
                      const std::map<std::string, double>& scores);

}  // namespace baton
