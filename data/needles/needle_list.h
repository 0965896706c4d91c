// The random keys and values of the needle tasks.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/strings.h"
#include "data/options.h"

namespace baton {

// A value's hash assigns it to one of these, in the ratio 8:1:1, so no sample is in two of them.
enum class ValueSplit { kTraining, kHeldOut, kTest };

ValueSplit GetValueSplit(std::string_view value);

// Returns the first result of `draw_value` that belongs to `split`.
std::string DrawValueInSplit(ValueSplit split, const std::invocable auto& draw_value) {
  std::string value = draw_value();
  while (GetValueSplit(value) != split) value = draw_value();
  return value;
}

// One sample's key-value pairs, each computed from its index. The keys are distinct, and no other
// pair has the value of pair 0, which is the one that the question asks for.
class NeedleList {
 public:
  // Indices must be less than `max_count`. A word key is a noun after as many adjectives as that
  // number of distinct keys requires, which is one up to 16,384.
  NeedleList(const DataOptions& options, ValueSplit split, int64_t max_count, uint64_t seed);

  std::string GetKey(int64_t index) const;
  std::string GetValue(int64_t index) const;
  // Returns "number" or "uuid".
  std::string_view value_name() const { return has_uuid_values_ ? "uuid" : "number"; }
  // Returns the sentence that states pair `index`.
  std::string FormatNeedle(int64_t index) const;

 private:
  bool has_uuid_keys_;
  bool has_uuid_values_;
  ValueSplit split_;
  int key_word_count_ = 2;
  uint64_t seed_;
  std::string queried_value_;
};

}  // namespace baton
