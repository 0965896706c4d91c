#include "data/shards/shard_writer.h"

#include <utility>

#include "base/logging.h"

namespace baton {

ShardWriter::ShardWriter(CacheFileWriter& file, int64_t vocab_size,
                         std::function<void()> report_activity)
    : file_(file),
      report_activity_(std::move(report_activity)),
      header_{.bytes_per_token = vocab_size <= 1 << 16 ? 2 : 4} {}

void ShardWriter::AppendTokens(std::span<const int32_t> tokens) {
  if (header_.bytes_per_token == 2) {
    narrow_tokens_.assign(tokens.begin(), tokens.end());
    file_.Append(ViewBytes<uint16_t>(narrow_tokens_));
  } else {
    file_.Append(ViewBytes(tokens));
  }
  const int64_t previous_count =
      std::exchange(header_.token_count, header_.token_count + std::ssize(tokens));
  if (previous_count >> 16 != header_.token_count >> 16) report_activity_();
}

void ShardWriter::FinishItemBytes(std::string_view metadata, std::string_view data) {
  if (header_.item_count == 0) header_.bytes_per_metadata = std::ssize(metadata);
  CHECK_EQ(std::ssize(metadata), header_.bytes_per_metadata)
      << "the metadata of item " << header_.item_count << " has another size than that of item 0";
  metadata_ += metadata;
  data_ += data;
  token_offsets_.push_back(header_.token_count);
  data_offsets_.push_back(std::ssize(data_));
  if (++header_.item_count % 1024 == 0) report_activity_();
}

std::string ShardWriter::FinishShard() {
  CHECK_EQ(token_offsets_.back(), header_.token_count) << "the last item was not finished";
  header_.data_bytes = std::ssize(data_);
  file_.Append(ViewBytes<int64_t>(token_offsets_));
  file_.Append(metadata_);
  if (!data_.empty()) file_.Append(ViewBytes<int64_t>(data_offsets_));
  file_.Append(data_);
  return std::string(ViewValueBytes(header_));
}

}  // namespace baton
