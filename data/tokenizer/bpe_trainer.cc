#include "data/tokenizer/bpe_trainer.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "data/tokenizer/tokenizer_json.h"

namespace baton {
namespace {

constexpr int64_t kByteTokenCount = 256;
constexpr int64_t kSpecialTokenCount = 2;
// Higher than the frequency of any word in real text.
constexpr int64_t kRequiredWordFrequency = int64_t{1} << 36;
// Longer words, such as lines of dashes or encoded data, would waste time and vocabulary.
constexpr size_t kMaxWordBytes = 48;

// Words as token sequences, with incrementally updated frequencies of adjacent token pairs.
class PairCounts {
 public:
  void AddWord(std::string_view bytes, int64_t count) {
    Word& word = words_.emplace_back(Word{{}, count});
    for (const char byte : bytes) word.ids.push_back(static_cast<uint8_t>(byte));
    UpdatePairCounts(words_.size() - 1, +1, kAnyToken);
  }

  // Returns the most frequent pair as PackPair(left, right), breaking ties by the lowest ids, or
  // std::nullopt if no pair remains.
  std::optional<uint64_t> PopMostFrequentPair() {
    std::ranges::sort(increased_pairs_);
    increased_pairs_.erase(std::unique(increased_pairs_.begin(), increased_pairs_.end()),
                           increased_pairs_.end());
    for (const uint64_t pair : increased_pairs_) heap_.emplace(pairs_[pair].count, ~pair);
    increased_pairs_.clear();
    while (!heap_.empty()) {
      const auto [count, inverted_pair] = heap_.top();
      heap_.pop();
      const int64_t current_count = pairs_[~inverted_pair].count;
      if (current_count > 0 && current_count == count) return ~inverted_pair;
      if (current_count > 0) heap_.emplace(current_count, inverted_pair);
    }
    return std::nullopt;
  }

  // Replaces every occurrence of `pair` with `merged_id`.
  void MergePair(uint64_t pair, int32_t merged_id) {
    for (const size_t word_index : std::exchange(pairs_[pair].word_indices, {})) {
      UpdatePairCounts(word_index, -1, merged_id);
      std::vector<int32_t>& ids = words_[word_index].ids;
      for (size_t i = 0; i + 1 < ids.size(); ++i) {
        if (PackPair(ids[i], ids[i + 1]) != pair) continue;
        ids[i] = merged_id;
        ids.erase(ids.begin() + i + 1);
      }
      UpdatePairCounts(word_index, +1, merged_id);
    }
  }

 private:
  static constexpr int32_t kAnyToken = -1;
  struct Word {
    std::vector<int32_t> ids;
    int64_t count;
  };
  struct PairStats {
    int64_t count = 0;
    std::vector<size_t> word_indices;  // Words that contain the pair, or did before a merge.
  };

  // Adds (`sign` = +1) or subtracts (-1) the counts of a word's pairs. When adding, the pairs that
  // contain `new_id` are registered as new to the word; kAnyToken registers all of them.
  void UpdatePairCounts(size_t word_index, int sign, int32_t new_id) {
    const Word& word = words_[word_index];
    for (size_t i = 0; i + 1 < word.ids.size(); ++i) {
      const uint64_t packed_pair = PackPair(word.ids[i], word.ids[i + 1]);
      PairStats& pair = pairs_[packed_pair];
      pair.count += sign * word.count;
      if (sign > 0 && (new_id == kAnyToken || word.ids[i] == new_id || word.ids[i + 1] == new_id)) {
        if (pair.word_indices.empty() || pair.word_indices.back() != word_index)
          pair.word_indices.push_back(word_index);
        increased_pairs_.push_back(packed_pair);
      }
    }
  }

  std::vector<Word> words_;
  std::unordered_map<uint64_t, PairStats> pairs_;
  std::vector<uint64_t> increased_pairs_;  // Pairs to push onto heap_ before the next pop.
  // A max-heap of (count, ~pair). A count may be stale and too high, and is corrected when popped.
  std::priority_queue<std::pair<int64_t, uint64_t>> heap_;
};

bool HasDigitOrAdjacentCapitals(std::string_view word) {
  const auto are_capitals = [](char left, char right) { return IsUpper(left) && IsUpper(right); };
  return std::ranges::any_of(word, IsDigit) ||
         std::ranges::adjacent_find(word, are_capitals) != word.end();
}

}  // namespace

void BpeTrainer::AddText(std::string_view text) {
  const PreTokenizedText words = pre_tokenizer_.SplitIntoWords(text);
  for (const PreTokenizedText::Word& word : words.words)
    ++word_counts_[std::string(words.GetWordText(word))];
}

void BpeTrainer::AddRequiredWords(std::string_view text) {
  if (!required_texts_.emplace(text).second) return;
  const PreTokenizedText words = pre_tokenizer_.SplitIntoWords(text);
  for (const PreTokenizedText::Word& word : words.words)
    required_words_.emplace(words.GetWordText(word));
}

Tokenizer BpeTrainer::Train(int64_t vocab_size) const {
  if (vocab_size < kByteTokenCount + kSpecialTokenCount) {
    throw UserError("data.vocabulary is {}, but the bytes, GEN and EOS alone are {} tokens",
                    vocab_size, kByteTokenCount + kSpecialTokenCount);
  }
  PairCounts pairs;
  const auto add_word = [&](const std::string& word, int64_t count) {
    if (word.size() <= kMaxWordBytes) pairs.AddWord(word, count);
  };
  for (const auto& [word, count] : word_counts_) {
    if (merges_symbols_ || !HasDigitOrAdjacentCapitals(word)) add_word(word, count);
  }
  for (const std::string& word : required_words_) add_word(word, kRequiredWordFrequency);

  BpeModel model;
  std::unordered_map<std::string, int32_t> ids;
  const auto intern_token = [&](const std::string& bytes) {
    const auto [entry, is_new] = ids.emplace(bytes, ids.size());
    if (is_new) model.tokens.emplace_back(*entry);
    return entry->second;
  };
  for (int byte = 0; byte < kByteTokenCount; ++byte)
    intern_token(std::string(1, static_cast<char>(byte)));
  while (std::ssize(ids) + kSpecialTokenCount < vocab_size) {
    const std::optional<uint64_t> pair = pairs.PopMostFrequentPair();
    if (!pair) break;
    const auto& [left, right] = model.merges.emplace_back(
        model.tokens[*pair >> 32].first, model.tokens[static_cast<uint32_t>(*pair)].first);
    pairs.MergePair(*pair, intern_token(left + right));
  }
  const auto next_id = static_cast<int32_t>(ids.size());
  return Tokenizer(FormatTokenizerJson(
      model, {{std::string(kEosToken), next_id}, {std::string(kGenToken), next_id + 1}}));
}

}  // namespace baton
