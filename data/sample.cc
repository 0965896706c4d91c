#include "data/sample.h"

#include <algorithm>
#include <utility>

#include "base/logging.h"

namespace baton {

Sample::Sample(std::vector<int32_t> tokens, int64_t label_count)
    : owned_tokens_(std::move(tokens)) {
  chunks_.push_back({.end = std::ssize(owned_tokens_), .storage_offset = 0, .is_owned = true});
  set_label_count(label_count);
}

Sample::Sample(std::shared_ptr<const TokenSource> source) : source_(std::move(source)) {
  chunks_.reserve(8);
  owned_tokens_.reserve(64);
}

Sample Sample::ReplacePrefix(int64_t count, std::span<const int32_t> prefix) const {
  Sample result(source_);
  result.Append(prefix);
  for (int64_t begin = 0; const Chunk& chunk : chunks_) {
    const int64_t skipped_count = std::clamp<int64_t>(count - begin, 0, chunk.end - begin);
    const int64_t kept_count = chunk.end - std::exchange(begin, chunk.end) - skipped_count;
    if (chunk.is_owned) {
      result.Append(
          std::span(owned_tokens_).subspan(chunk.storage_offset + skipped_count, kept_count));
    } else {
      result.AppendSourceRange(chunk.storage_offset + skipped_count, kept_count);
    }
  }
  return result;
}

void Sample::Append(std::span<const int32_t> tokens) {
  if (chunks_.empty() || !chunks_.back().is_owned) {
    chunks_.push_back(
        {.end = size(), .storage_offset = std::ssize(owned_tokens_), .is_owned = true});
  }
  chunks_.back().end += std::ssize(tokens);
  owned_tokens_.insert(owned_tokens_.end(), tokens.begin(), tokens.end());
}

void Sample::AppendSourceRange(int64_t begin, int64_t count) {
  CHECK(source_ && source_->size() > 0)
      << "cannot append " << count << " tokens at offset " << begin << ": the token source is "
      << (source_ ? "empty" : "null");
  CHECK(begin >= 0 && count >= 0) << "invalid source range: begin " << begin << ", count " << count;
  if (count > 0)
    chunks_.push_back({.end = size() + count, .storage_offset = begin, .is_owned = false});
}

void Sample::set_label_count(int64_t label_count) {
  CHECK(label_count == 0 || (label_count > 0 && label_count < size()))
      << "label_count " << label_count << " must be less than the sample's " << size() << " tokens";
  label_ranges_.clear();
  label_count_ = 0;
  AddLabelRange({size() - label_count, size()});
}

void Sample::AddLabelRange(TokenRange range) {
  if (range.begin == range.end) return;
  const int64_t min_begin = label_ranges_.empty() ? 1 : label_ranges_.back().end;
  CHECK(min_begin <= range.begin && range.begin < range.end && range.end <= size())
      << "label range [" << range.begin << ", " << range.end << ") must be within [" << min_begin
      << ", " << size() << ")";
  label_count_ += range.end - range.begin;
  if (!label_ranges_.empty() && range.begin == min_begin) {
    label_ranges_.back().end = range.end;
  } else {
    label_ranges_.push_back(range);
  }
}

void Sample::Read(int64_t begin, std::span<int32_t> out) const {
  CHECK(begin >= 0 && begin + std::ssize(out) <= size())
      << "reading " << out.size() << " tokens at offset " << begin << " of a sample of " << size();
  auto chunk = std::ranges::upper_bound(chunks_, begin, {}, &Chunk::end);
  while (!out.empty()) {
    const int64_t chunk_begin = chunk == chunks_.begin() ? 0 : std::prev(chunk)->end;
    int64_t storage_offset = chunk->storage_offset + begin - chunk_begin;
    int64_t count = std::min(std::ssize(out), chunk->end - begin);
    if (chunk->is_owned) {
      std::copy_n(owned_tokens_.begin() + storage_offset, count, out.begin());
    } else {
      storage_offset %= source_->size();
      count = std::min(count, source_->size() - storage_offset);
      source_->Read(storage_offset, out.first(count));
    }
    out = out.subspan(count);
    begin += count;
    if (begin == chunk->end) ++chunk;
  }
}

std::vector<int32_t> Sample::ReadAllTokens() const {
  std::vector<int32_t> tokens(size());
  Read(0, tokens);
  return tokens;
}

}  // namespace baton
