#include "data/needles/needle_list.h"

#include <format>
#include <vector>

#include "base/logging.h"
#include "base/random.h"
#include "data/needles/needle_words.h"

namespace baton {
namespace {

// Returns a version 4 UUID.
std::string DrawUuid(Rng& rng) {
  const uint64_t high = rng.NextBits();
  const uint64_t low = rng.NextBits();
  return std::format("{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}", high >> 32, high >> 16 & 0xFFFF,
                     high & 0xFFF, 0x8000 | low >> 50, low & 0xFFFF'FFFF'FFFF);
}

// A bijection on the integers of `bit_count` bits, selected by `seed`. Each step is invertible.
uint64_t PermuteBits(uint64_t value, int bit_count, uint64_t seed) {
  constexpr int kRoundCount = 4;
  const uint64_t mask = (uint64_t{1} << bit_count) - 1;
  Rng rng(seed);
  for (int round = 0; round < kRoundCount; ++round) {
    value *= rng.NextBits() | 1;
    value = (value + rng.NextBits()) & mask;
    value ^= value >> (bit_count / 2);
  }
  return value;
}

}  // namespace

ValueSplit GetValueSplit(std::string_view value) {
  const uint64_t tenth = HashText(value) % 10;
  return tenth == 0 ? ValueSplit::kTest : tenth == 1 ? ValueSplit::kHeldOut : ValueSplit::kTraining;
}

NeedleList::NeedleList(const DataOptions& options, ValueSplit split, int64_t max_count,
                       uint64_t seed)
    : has_uuid_keys_(options.key_type == NeedleKeyType::kUuids),
      has_uuid_values_(options.value_type == NeedleValueType::kUuids),
      split_(split),
      seed_(seed) {
  while (max_count > int64_t{1} << (key_word_count_ * kNeedleWordBits)) ++key_word_count_;
  queried_value_ = GetValue(0);
}

std::string NeedleList::GetKey(int64_t index) const {
  if (has_uuid_keys_) {
    Rng rng(DeriveSeed(HashText("key"), seed_, index));
    return DrawUuid(rng);
  }
  static const std::vector<std::string_view> adjectives = SplitString(kNeedleAdjectives, ' ');
  static const std::vector<std::string_view> nouns = SplitString(kNeedleNouns, ' ');
  const int bit_count = key_word_count_ * kNeedleWordBits;
  CHECK_EQ(index >> bit_count, 0) << "needle " << index << " has no key of " << key_word_count_
                                  << " words";
  uint64_t word_indices = PermuteBits(index, bit_count, seed_);
  std::string key;
  for (int i = 1; i < key_word_count_; ++i, word_indices >>= kNeedleWordBits)
    key.append(adjectives[word_indices % adjectives.size()]).append("-");
  return key.append(nouns[word_indices]);
}

std::string NeedleList::GetValue(int64_t index) const {
  Rng rng(DeriveSeed(HashText("value"), seed_, index));
  const auto draw_value = [&] {
    return has_uuid_values_ ? DrawUuid(rng) : std::to_string(rng.NextInt(1'000'000, 9'999'999));
  };
  std::string value = DrawValueInSplit(split_, draw_value);
  while (index > 0 && value == queried_value_) value = DrawValueInSplit(split_, draw_value);
  return value;
}

std::string NeedleList::FormatNeedle(int64_t index) const {
  return std::format("One of the special magic {}s for {} is: {}.", value_name(), GetKey(index),
                     GetValue(index));
}

}  // namespace baton
