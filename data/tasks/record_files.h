// Finds the files of one split of a data set in data.records, and opens its records.
#pragma once

#include <string>
#include <vector>

#include "data/split.h"
#include "data/tasks/record_set.h"

namespace baton {

// Returns options.records_paths. Throws a UserError if it is empty.
const PathMix& GetRecordsPaths(const DataOptions& options);

// `path` is a file, a directory or a glob pattern. File names decide the split (see SplitFiles). If
// they do not, or for a single file, a tenth of the prompts are the test split. Appends messages
// for the log to `notes`.
RecordSet OpenRecordSplit(const std::string& path, Split split, const RecordEncoder& encoder,
                          const DataCache& cache, std::vector<std::string>& notes);

}  // namespace baton
