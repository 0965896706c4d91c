// Divides the data sets of data.records into records to train on and records to validate or test.
// A prompt that is trained on in any data set is validated or tested in none.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/tasks/record_index.h"

namespace baton {

// Both indices refer to `shards`.
struct RecordSelection {
  std::shared_ptr<const FileShards> shards;
  RecordIndex training;    // Empty unless the mode is kTraining.
  RecordIndex evaluation;  // Never empty.
};

class RecordSplits {
 public:
  // Opens all data sets for context.mode, and sets context.documents and context.has_chats.
  explicit RecordSplits(TaskContext& context);

  // Adds the data set to context.notes and context.digest.
  RecordSelection SelectRecords(int64_t path_index, TaskContext& context) const;

 private:
  struct DataSet {
    RecordSet split;  // All of context.split().
    RecordSet evaluation;
    std::vector<std::string> notes;
  };

  std::vector<DataSet> data_sets_;
  // One per data set, except in kTest, which does not require a training split.
  std::vector<RecordSet> training_sets_;
  std::optional<TrainedPrompts> trained_prompts_;
};

}  // namespace baton
