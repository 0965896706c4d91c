// Saves a batch's memory state between segments. A killed evaluation resumes from it, so a sample
// that takes longer than a job's time limit still finishes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/model.h"
#include "trainer/eval/sample_result.h"
#include "trainer/ui/stopwatch.h"

namespace baton {

class BatchSnapshot {
 public:
  struct Content {
    int next_segment_index = 0;  // The first segment that has not been processed.
    MemoryState state;
    std::vector<PositionLosses> losses;  // Per sample; empty if losses are not computed.
  };

  // `path` must be unique to the model and the batch. An empty `path` disables the snapshot.
  explicit BatchSnapshot(std::string path) : path_(std::move(path)) {}

  // Returns nullopt if the file is absent or corrupt.
  std::optional<Content> Load(const Model& model) const;
  // Saves if the minimum interval since the last save has elapsed. The interval grows with the size
  // of `state`, so that saving takes about 1% of the time. A write error disables the snapshot.
  void SaveIfDue(int next_segment_index, const MemoryState& state,
                 const std::vector<PositionLosses>& losses);

 private:
  std::string path_;
  Stopwatch since_save_;
};

}  // namespace baton
