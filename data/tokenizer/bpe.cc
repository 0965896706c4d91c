#include "data/tokenizer/bpe.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <format>
#include <memory_resource>
#include <stdexcept>

#include "data/tokenizer/byte_level.h"

namespace baton {
namespace {

constexpr int32_t kNone = BpeModel::kNoToken;

constexpr size_t kMaxShortTokenBytes = 7;

// The key of a short token is its size followed by its bytes. That of a longer one has the top bit
// set.
uint64_t ComputeTokenKey(std::string_view bytes) {
  if (bytes.size() > kMaxShortTokenBytes)
    return std::hash<std::string_view>()(bytes) | uint64_t{1} << 63;
  uint64_t key = bytes.size();
  for (const char byte : bytes) key = key << 8 | static_cast<uint8_t>(byte);
  return key;
}

}  // namespace

template <typename Self>
auto& Bpe::FindTokenSlot(this Self& self, std::string_view bytes) {
  const uint64_t key = ComputeTokenKey(bytes);
  return self.tokens_.FindSlot(key, [&](const Token& token) {
    return token.key == key &&
           (bytes.size() <= kMaxShortTokenBytes ||
            self.token_bytes_
                    [std::atomic_ref(token.index_and_flag).load(std::memory_order_relaxed) / 2] ==
                bytes);
  });
}

template <typename Self>
auto& Bpe::FindMergeSlot(this Self& self, uint64_t pair) {
  return self.merges_.FindSlot(pair, [&](const Merge& merge) { return merge.pair == pair; });
}

Bpe::Bpe(const BpeModel& model)
    : tokens_(model.tokens.size()),
      merges_(model.merges.size()),
      has_character_symbols_(!model.fallback_ids.empty()) {
  for (const auto& [bytes, id] : model.tokens) {
    FindTokenSlot(bytes) = {
        ComputeTokenKey(bytes), id,
        static_cast<uint32_t>(2 * token_bytes_.size() + (model.ignore_merges ? 1 : 0))};
    token_bytes_.push_back(bytes);
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_ids_[byte] = FindToken(std::string(1, static_cast<char>(byte)))
                          .value_or(has_character_symbols_ ? model.fallback_ids[byte] : kNone);
  }
  int32_t rank = 0;
  for (const auto& [left, right] : model.merges) {
    const auto left_id = FindToken(left), right_id = FindToken(right),
               merged_id = FindToken(left + right);
    if (!left_id || !right_id || !merged_id) {
      throw std::invalid_argument(
          std::format("the merge '{} {}', which is outside the vocabulary,",
                      has_character_symbols_ ? left : EncodeByteLevel(left),
                      has_character_symbols_ ? right : EncodeByteLevel(right)));
    }
    const uint64_t pair = PackPair(*left_id, *right_id);
    FindMergeSlot(pair) = {pair, rank++, *merged_id};
  }
}

std::optional<int32_t> Bpe::FindToken(std::string_view bytes) const {
  const Token& token = FindTokenSlot(bytes);
  return token.is_empty() ? std::nullopt : std::optional(token.id);
}

void Bpe::Encode(std::string_view word, std::vector<int32_t>& ids) const {
  const Token& token = FindTokenSlot(word);
  if (token.is_empty()) return MergeSymbols(word, ids);
  const std::atomic_ref index_and_flag(token.index_and_flag);
  if (index_and_flag.load(std::memory_order_relaxed) % 2 == 1) return ids.push_back(token.id);
  const size_t initial_size = ids.size();
  MergeSymbols(word, ids);
  if (ids.size() == initial_size + 1 && ids.back() == token.id)
    index_and_flag.fetch_or(1, std::memory_order_relaxed);
}

template <typename Visitor>
void Bpe::ForEachSymbol(std::string_view word, Visitor visit) const {
  for (size_t offset = 0; offset < word.size(); ++offset) {
    const auto byte = static_cast<uint8_t>(word[offset]);
    if (has_character_symbols_ && byte >= 0xC0) {
      const std::string_view character = word.substr(offset, std::countl_one(byte));
      if (const std::optional<int32_t> id = FindToken(character)) {
        visit(*id);
        offset += character.size() - 1;
        continue;
      }
    }
    if (byte_ids_[byte] != kNone) visit(byte_ids_[byte]);
  }
}

// Keeps the symbols in a doubly linked list and the applicable merges in a heap, ordered by rank
// and then by position. A heap entry whose symbols have changed is discarded when it is popped.
// With the merges (a, b) and (ab, c):
//
//   a b c a b  ->  ab c a b  ->  ab c ab  ->  abc ab
void Bpe::MergeSymbols(std::string_view word, std::vector<int32_t>& ids) const {
  struct Symbol {
    int32_t id, previous, next;
  };
  struct Candidate {
    uint64_t priority;  // PackPair(rank, symbol index). The smallest goes first.
    uint64_t pair;
    int32_t merged_id;
  };
  std::array<std::byte, 4096> stack_buffer;  // Avoids heap allocation for typical words.
  std::pmr::monotonic_buffer_resource memory(stack_buffer.data(), stack_buffer.size());
  std::pmr::vector<Symbol> symbols(&memory);
  std::pmr::vector<Candidate> heap(&memory);
  symbols.reserve(word.size());
  heap.reserve(2 * word.size());

  ForEachSymbol(word, [&](int32_t id) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, index - 1, index + 1});
  });
  const auto end = static_cast<int32_t>(symbols.size());
  const auto get_pair_at = [&](int32_t index) {
    return PackPair(symbols[index].id,
                    symbols[index].next == end ? kNone : symbols[symbols[index].next].id);
  };
  const auto has_lower_priority = [](const Candidate& a, const Candidate& b) {
    return a.priority > b.priority;
  };
  const auto push_candidate = [&](int32_t index) {
    if (index == kNone || symbols[index].next == end) return;
    const Merge& merge = FindMergeSlot(get_pair_at(index));
    if (merge.is_empty()) return;
    heap.push_back({PackPair(merge.rank, index), merge.pair, merge.id});
    std::ranges::push_heap(heap, has_lower_priority);
  };

  for (int32_t index = 0; index < end; ++index) push_candidate(index);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, has_lower_priority);
    const Candidate best = heap.back();
    heap.pop_back();
    const auto index = static_cast<int32_t>(best.priority);
    if (get_pair_at(index) != best.pair) continue;
    Symbol& left = symbols[index];
    Symbol& right = symbols[left.next];
    left.id = best.merged_id;
    left.next = right.next;
    right.id = kNone;
    if (left.next != end) symbols[left.next].previous = index;
    push_candidate(left.previous);
    push_candidate(index);
  }
  for (int32_t index = 0; index != end; index = symbols[index].next)
    ids.push_back(symbols[index].id);
}

}  // namespace baton
