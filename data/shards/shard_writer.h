// Writes one shard: a sequence of items, each with tokens, fixed-size metadata and variable-size
// data, any of which may be empty. The payload of its CacheFile is
//
//   tokens | token offsets | metadata | data offsets | data
//
// Tokens are uint16, or int32 above a vocabulary of 65,536. Offsets are int64, one per item and one
// for the end. A shard without data has no data offsets.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/shards/cache_file.h"

namespace baton {

// The start of a shard's summary.
struct ShardHeader {
  int64_t token_offsets_begin() const { return token_count * bytes_per_token; }
  int64_t metadata_begin() const { return token_offsets_begin() + 8 * (item_count + 1); }
  int64_t data_offsets_begin() const { return metadata_begin() + item_count * bytes_per_metadata; }
  int64_t data_begin() const { return data_offsets_begin() + 8 * (item_count + 1); }

  int64_t bytes_per_token = 0;
  int64_t bytes_per_metadata = 0;
  int64_t token_count = 0;
  int64_t item_count = 0;
  int64_t data_bytes = 0;
};

class ShardWriter {
 public:
  // Calls `report_activity`, which may throw, at short intervals of output.
  ShardWriter(CacheFileWriter& file, int64_t vocab_size, std::function<void()> report_activity);

  // Appends to the tokens of the current item.
  void AppendTokens(std::span<const int32_t> tokens);
  // Ends the current item. `Metadata` is trivially copyable, has no padding, and is the same type
  // for all items of a ShardSet.
  template <typename Metadata>
  void FinishItem(const Metadata& metadata, std::string_view data = {}) {
    FinishItemBytes(ViewValueBytes(metadata), data);
  }
  void FinishItem() { FinishItemBytes({}, {}); }

  // Writes the item tables, and returns the serialized ShardHeader.
  std::string FinishShard();

 private:
  void FinishItemBytes(std::string_view metadata, std::string_view data);

  CacheFileWriter& file_;
  std::function<void()> report_activity_;
  ShardHeader header_;
  std::vector<uint16_t> narrow_tokens_;
  std::vector<int64_t> token_offsets_ = {0};
  std::vector<int64_t> data_offsets_ = {0};
  std::string metadata_;
  std::string data_;
};

}  // namespace baton
