#include "data/shards/file_shards.h"

#include <algorithm>
#include <deque>
#include <format>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

// Loads parts for all threads of a rank, and keeps its position in the most recent files.
class PartLoaderPool {
 public:
  PartLoaderPool(const DataCache& cache, const RecordSchema& schema)
      : cache_(cache), schema_(schema) {}

  // Calls for one file must not overlap.
  LoadedPart Load(const InputFile& file, int64_t part_index) {
    Cursor cursor = TakeCursor(file);
    // Skipping in a compressed file is slow, so it is done in steps that allow a stop.
    constexpr int64_t kMaxSkippedParts = 32;
    for (int64_t index = cursor.part_index + kMaxSkippedParts; index < part_index;
         index += kMaxSkippedParts) {
      cursor.loader.Load(file.parts[index]);
      cache_.ReportProgress();
    }
    LoadedPart content = cursor.loader.Load(file.parts[part_index]);
    cursor.part_index = part_index;
    if (part_index + 1 < std::ssize(file.parts)) {
      const std::scoped_lock lock(mutex_);
      cursors_.push_back(std::move(cursor));
      if (std::ssize(cursors_) > cache_.options().thread_count) cursors_.pop_front();
    }
    return content;
  }

 private:
  struct Cursor {
    const InputFile* file;
    PartLoader loader;
    int64_t part_index = 0;
  };

  Cursor TakeCursor(const InputFile& file) {
    const std::scoped_lock lock(mutex_);
    const auto position = std::ranges::find(cursors_, &file, &Cursor::file);
    if (position == cursors_.end()) return {&file, PartLoader(file.path, schema_)};
    Cursor cursor = std::move(*position);
    cursors_.erase(position);
    return cursor;
  }

  const DataCache& cache_;
  const RecordSchema& schema_;
  std::mutex mutex_;
  std::deque<Cursor> cursors_;
};

std::string SerializePartSummary(const PartSummary& summary, const fs::path& path) {
  std::string_view problem = summary.skipped.first_problem;
  if (problem.starts_with(path.native())) problem.remove_prefix(path.native().size());
  const std::array counts = {summary.count, summary.skipped.total_count,
                             summary.skipped.skipped_count};
  return std::string(ViewValueBytes(counts)).append(problem);
}

ShardSet BuildFileShards(const DataCache& cache, ShardSettings settings,
                         const std::vector<InputFile>& files, const RecordSchema& schema,
                         const FileShards::PartEncoder& encode) {
  settings.key += std::format("\n{} {:?} {:?}", schema.strings, schema.label, schema.messages);
  std::vector<ShardInput> inputs;
  std::vector<int64_t> part_indices;
  for (const auto& [file_index, file] : std::views::enumerate(files)) {
    for (const auto& [part_index, part] : std::views::enumerate(file.parts)) {
      inputs.push_back(
          {std::format("{} {} {} {}", file.digest, part.begin, part.end, part.size_bytes),
           part.size_bytes, file_index});
      part_indices.push_back(part_index);
    }
  }
  PartLoaderPool loaders(cache, schema);
  std::vector<LoadedPart> contents(inputs.size());
  const auto load = [&](int64_t index) {
    const InputFile& file = files[inputs[index].file_index];
    const FilePart& part = file.parts[part_indices[index]];
    if (part.begin < part.end) contents[index] = loaders.Load(file, part_indices[index]);
  };
  const auto encode_input = [&](int64_t index, ShardWriter& writer) {
    const InputFile& file = files[inputs[index].file_index];
    PartInput input{inputs[index].file_index, part_indices[index], file.parts[part_indices[index]],
                    std::move(contents[index])};
    const PartSummary summary = encode(input, writer);
    // Otherwise the shard would hold other content than its key says.
    if (std::error_code ignored; fs::last_write_time(file.path, ignored) != file.modification_time)
      throw UserError("{} changed while it was being read", file.path.string());
    return SerializePartSummary(summary, file.path);
  };
  return {cache, settings, inputs, encode_input, load};
}

}  // namespace

FileShards::FileShards(const DataCache& cache, ShardSettings settings, std::vector<InputFile> files,
                       const RecordSchema& schema, const PartEncoder& encode)
    : ShardSet(BuildFileShards(cache, std::move(settings), files, schema, encode)),
      files_(std::move(files)) {
  for (const InputFile& file : files_)
    shard_offsets_.push_back(shard_offsets_.back() + std::ssize(file.parts));
}

PartSummary FileShards::GetPartSummary(int64_t file_index, int64_t part_index) const {
  std::string_view bytes = GetSummary(shard_offsets_[file_index] + part_index);
  const auto [count, total_count, skipped_count] = ConsumeValue<std::array<int64_t, 3>>(bytes);
  return {{total_count, skipped_count,
           bytes.empty() ? "" : files_[file_index].path.string().append(bytes)},
          count};
}

PartSummary FileShards::SummarizeFile(int64_t file_index) const {
  PartSummary total;
  for (int64_t part_index = 0; part_index < std::ssize(files_[file_index].parts); ++part_index) {
    const PartSummary summary = GetPartSummary(file_index, part_index);
    total.skipped.Merge(summary.skipped);
    total.count += summary.count;
  }
  return total;
}

}  // namespace baton
