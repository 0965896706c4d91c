// Encodes record files into cached shards, and reports the records that cannot be used.
#pragma once

#include <string>
#include <vector>

#include "data/corpus/split_files.h"
#include "data/tasks/record_set.h"

namespace baton {

// If at least half of all records are usable pairs, chats are skipped: stored runs were trained
// without them. Otherwise chats throw encoder.chat_refusal(), if there is one. With
// `merges_formats`, a record that occurs in files of two formats is kept only from the first.
// Appends messages for the log to `notes`.
RecordSet OpenRecordFiles(const DataFiles& data_files, bool merges_formats,
                          const RecordEncoder& encoder, const DataCache& cache,
                          std::vector<std::string>& notes);

}  // namespace baton
