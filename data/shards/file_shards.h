// A ShardSet with one shard for each part of some files:
//
//   const FileShards shards(cache, settings, ScanFiles(cache, paths), schema,
//                           [&](PartInput& input, ShardWriter& writer) { ... });
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "data/shards/input_file.h"
#include "data/shards/shard_set.h"

namespace baton {

struct PartInput {
  int64_t file_index = 0;
  int64_t part_index = 0;  // Within the file.
  FilePart part;
  LoadedPart content;  // Empty if part.begin == part.end.
};

struct PartSummary {
  SkippedRecords skipped;
  int64_t count = 0;  // Of anything that the encoder chooses.
};

class FileShards : public ShardSet {
 public:
  // Called from several threads. Its output may depend only on the part and on ShardSettings::key.
  using PartEncoder = std::function<PartSummary(PartInput& input, ShardWriter& writer)>;

  // `schema` becomes part of the shards' keys.
  FileShards(const DataCache& cache, ShardSettings settings, std::vector<InputFile> files,
             const RecordSchema& schema, const PartEncoder& encode);

  const std::vector<InputFile>& files() const { return files_; }
  // Both accept files().size(), for the end of the last file.
  int64_t GetFirstShardOfFile(int64_t file_index) const { return shard_offsets_[file_index]; }
  int64_t GetFirstItemOfFile(int64_t file_index) const {
    return GetFirstItem(shard_offsets_[file_index]);
  }
  // Returns the sum over the file's parts. The first problem names the file's current path.
  PartSummary SummarizeFile(int64_t file_index) const;
  PartSummary GetPartSummary(int64_t file_index, int64_t part_index) const;

 private:
  std::vector<InputFile> files_;
  std::vector<int64_t> shard_offsets_ = {0};
};

}  // namespace baton
