#include "data/shards/shard_set.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <format>

#include "base/logging.h"
#include "data/shards/shard_builder.h"
#include "data/tokenizer/tokenizer.h"

namespace baton {
namespace {

// Returns the index of the shard that contains `position`, given each shard's start offset.
int64_t FindShardIndex(const std::vector<int64_t>& start_offsets, int64_t position) {
  CHECK(position >= 0 && position < start_offsets.back())
      << "position " << position << " is outside the " << start_offsets.back() << " of the shards";
  return std::ranges::upper_bound(start_offsets, position) - start_offsets.begin() - 1;
}

}  // namespace

std::string ComputeTokenizerDigest(const Tokenizer& tokenizer) {
  return Digest()
      .Update(std::format("{} {}\n", std::to_underlying(tokenizer.dialect()),
                          tokenizer.parses_special_tokens()))
      .Update(tokenizer.json())
      .FinalizeHex();
}

ShardSet::ShardSet(const DataCache& cache, const ShardSettings& settings,
                   const std::vector<ShardInput>& inputs, const Encoder& encode, const Loader& load)
    : cache_(cache) {
  Digest digest;
  digest.Update(settings.key);
  for (const ShardInput& input : inputs) digest.Update("\n").Update(input.key);
  key_ = digest.FinalizeHex();
  for (CacheFile& file : OpenOrBuildShards(cache, settings, inputs, encode, load)) {
    const auto header = ParseValue<ShardHeader>(file.summary());
    const Shard& shard = shards_.emplace_back(std::move(file), header);
    token_offsets_.push_back(token_offsets_.back() + shard.header.token_count);
    item_offsets_.push_back(item_offsets_.back() + shard.header.item_count);
  }
}

std::string_view ShardSet::GetSummary(int64_t shard_index) const {
  return std::string_view(shards_[shard_index].file.summary()).substr(sizeof(ShardHeader));
}

int64_t ShardSet::FindShard(int64_t item_index) const {
  return FindShardIndex(item_offsets_, item_index);
}

void ShardSet::Read(int64_t begin, std::span<int32_t> out) const {
  while (!out.empty()) {
    const int64_t shard_index = FindShardIndex(token_offsets_, begin);
    const auto& [file, header] = shards_[shard_index];
    const int64_t count = std::min(std::ssize(out), token_offsets_[shard_index + 1] - begin);
    const auto bytes = std::as_writable_bytes(out).first(count * header.bytes_per_token);
    file.Read((begin - token_offsets_[shard_index]) * header.bytes_per_token, bytes);
    // Widen in place from the back, which overwrites only tokens that have already been read.
    for (int64_t i = header.bytes_per_token == 2 ? count : 0; i-- > 0;) {
      uint16_t token = 0;
      std::memcpy(&token, &bytes[2 * i], sizeof(token));
      out[i] = token;
    }
    out = out.subspan(count);
    begin += count;
  }
}

void ShardSet::ReadOffsets(int64_t shard_index, int64_t first_item, std::span<int64_t> out) const {
  const auto& [file, header] = shards_[shard_index];
  file.Read(header.token_offsets_begin() + 8 * (first_item - item_offsets_[shard_index]),
            std::as_writable_bytes(out));
  for (int64_t& offset : out) offset += token_offsets_[shard_index];
}

TokenRange ShardSet::GetTokenRange(int64_t item_index) const {
  std::array<int64_t, 2> offsets{};
  ReadOffsets(FindShard(item_index), item_index, offsets);
  return {offsets[0], offsets[1]};
}

int64_t ShardSet::ReadTokenOffsets(int64_t first_item, std::span<int64_t> out) const {
  const int64_t shard_index = FindShard(first_item);
  out = out.first(std::min(std::ssize(out), item_offsets_[shard_index + 1] - first_item));
  ReadOffsets(shard_index, first_item, out);
  return std::ssize(out);
}

int64_t ShardSet::ReadItemBatch(int64_t first_item, int64_t end_item,
                                std::vector<int64_t>& offsets) const {
  constexpr int64_t kBatchSize = 4096;
  cache_.ReportProgress("indexing the data", 1.0 * first_item / item_count());
  const int64_t shard_index = FindShard(first_item);
  end_item = std::min({end_item, first_item + kBatchSize, item_offsets_[shard_index + 1]});
  offsets.resize(end_item - first_item + 1);
  ReadOffsets(shard_index, first_item, offsets);
  return end_item - first_item;
}

void ShardSet::ReadMetadataBytes(int64_t first_item, int64_t count,
                                 std::span<std::byte> out) const {
  const int64_t shard_index = FindShard(first_item);
  const auto& [file, header] = shards_[shard_index];
  CHECK_EQ(std::ssize(out), count * header.bytes_per_metadata)
      << "the metadata type differs from the one that was written";
  file.Read(header.metadata_begin() +
                (first_item - item_offsets_[shard_index]) * header.bytes_per_metadata,
            out);
}

std::string ShardSet::ReadData(int64_t item_index) const {
  const int64_t shard_index = FindShard(item_index);
  const auto& [file, header] = shards_[shard_index];
  if (header.data_bytes == 0) return {};
  std::array<int64_t, 2> offsets{};
  file.Read(header.data_offsets_begin() + 8 * (item_index - item_offsets_[shard_index]),
            std::as_writable_bytes(std::span(offsets)));
  std::string data(offsets[1] - offsets[0], '\0');
  file.Read(header.data_begin() + offsets[0], std::as_writable_bytes(std::span(data)));
  return data;
}

}  // namespace baton
