// The items of a data set, encoded once into one cached shard per part of the input.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/sample.h"
#include "data/shards/shard_writer.h"

namespace baton {

class Tokenizer;

// Returns a digest of everything about `tokenizer` that affects token ids.
std::string ComputeTokenizerDigest(const Tokenizer& tokenizer);

// The input of one shard.
struct ShardInput {
  std::string key;         // Identifies the content, and does not depend on its location.
  int64_t size_bytes = 0;  // Approximate, for progress.
  int64_t file_index = 0;  // The inputs of one file must be consecutive.
};

struct ShardSettings {
  std::string title;  // For the progress bar, such as "tokenizing data.text".
  // Everything but the input that the items depend on, including the version of the encoder's code
  // and ComputeTokenizerDigest().
  std::string key;
  int64_t vocab_size = 0;  // Above all tokens.
};

template <typename Metadata>
struct ShardItem {
  int64_t index = 0;
  TokenRange tokens;  // Offsets in the ShardSet.
  Metadata metadata;
};

// Tokens and items are numbered consecutively across the shards, so they do not depend on how the
// input was cut. Memory use is a few hundred bytes per shard. All const methods are thread-safe.
class ShardSet : public TokenSource {
 public:
  // Writes the items of inputs[input_index], and returns a short summary, such as counts of skipped
  // records. Called from several threads. Shards outlive a rename of their file, so neither items
  // nor summaries should hold its path.
  using Encoder = std::function<std::string(int64_t input_index, ShardWriter& writer)>;
  // Precedes the Encoder on its thread. Calls for one file do not overlap, and their indices ascend
  // except after a takeover, so that they can share one decompressor.
  using Loader = std::function<void(int64_t input_index)>;

  // Encodes the inputs whose shards are missing or corrupt, on all of this rank's threads and
  // together with all other processes that need them. If several inputs fail, every process throws
  // the error of the first.
  ShardSet(const DataCache& cache, const ShardSettings& settings,
           const std::vector<ShardInput>& inputs, const Encoder& encode, const Loader& load = {});

  // A digest of the settings and the inputs, for the keys of derived arrays and memoized results.
  // It depends on how the input was cut, so it is not a fingerprint.
  const std::string& key() const { return key_; }

  int64_t shard_count() const { return std::ssize(shards_); }
  // Returns the Encoder's result.
  std::string_view GetSummary(int64_t shard_index) const;
  // Returns the index of the shard's first item, or item_count() for shard_count().
  int64_t GetFirstItem(int64_t shard_index) const { return item_offsets_[shard_index]; }
  // Returns the index of the shard that holds the item.
  int64_t FindShard(int64_t item_index) const;

  int64_t size() const override { return token_offsets_.back(); }
  void Read(int64_t begin, std::span<int32_t> out) const override;

  int64_t item_count() const { return item_offsets_.back(); }
  TokenRange GetTokenRange(int64_t item_index) const;
  // Writes the first token offset of consecutive items to `out`, and returns how many it wrote: at
  // least one, but none from a later shard.
  int64_t ReadTokenOffsets(int64_t first_item, std::span<int64_t> out) const;
  std::string ReadData(int64_t item_index) const;
  template <typename Metadata>
  Metadata ReadMetadata(int64_t item_index) const {
    Metadata metadata;
    ReadMetadataBytes(item_index, 1, std::as_writable_bytes(std::span(&metadata, 1)));
    return metadata;
  }

  // Calls visit(const ShardItem<Metadata>&) for the items [begin, end) in order, and reports
  // progress, so it may throw.
  template <typename Metadata, typename Visitor>
  void ForEachItem(int64_t begin, int64_t end, Visitor visit) const {
    std::vector<int64_t> offsets;
    std::vector<Metadata> metadata;
    for (int64_t first = begin; first < end; first += std::ssize(metadata)) {
      metadata.resize(ReadItemBatch(first, end, offsets));
      ReadMetadataBytes(first, std::ssize(metadata), std::as_writable_bytes(std::span(metadata)));
      for (int64_t i = 0; i < std::ssize(metadata); ++i)
        visit(ShardItem<Metadata>{first + i, {offsets[i], offsets[i + 1]}, metadata[i]});
    }
  }
  template <typename Metadata, typename Visitor>
  void ForEachItem(Visitor visit) const {
    ForEachItem<Metadata>(0, item_count(), visit);
  }

 private:
  struct Shard {
    CacheFile file;
    ShardHeader header;
  };

  // Reads the token offsets of some items of one shard and of their end. Returns the item count.
  int64_t ReadItemBatch(int64_t first_item, int64_t end_item, std::vector<int64_t>& offsets) const;
  // The items must be in one shard.
  void ReadMetadataBytes(int64_t first_item, int64_t count, std::span<std::byte> out) const;
  void ReadOffsets(int64_t shard_index, int64_t first_item, std::span<int64_t> out) const;

  DataCache cache_;
  std::string key_;
  std::vector<Shard> shards_;
  // The first token and the first item of each shard, followed by the totals.
  std::vector<int64_t> token_offsets_ = {0};
  std::vector<int64_t> item_offsets_ = {0};
};

}  // namespace baton
