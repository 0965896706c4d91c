// Reads the part of Python's pickle format (protocols 2 to 5) that torch.save uses, as plain data.
// Where Python would import a name or call it, this only records the name or the call.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

struct PickleValue {
  enum class Kind {
    kOpaque,  // None, a float or a very long integer: a state dict needs none of their values.
    kInteger,
    kText,
    kGlobal,     // `text` is "module.name".
    kSequence,   // A tuple or a list.
    kDict,       // `items` alternate between keys and values. An OrderedDict is one too.
    kCall,       // `items` are the global and its tuple of arguments.
    kPersistent  // `items` is the persistent id of an object stored outside the pickle.
  };

  // These throw a UserError if the value is of another kind, or has no such item.
  const PickleValue& ExpectKind(Kind expected) const;
  const PickleValue& GetItem(size_t index) const;

  Kind kind = Kind::kOpaque;
  int64_t integer = 0;
  std::string text;
  std::vector<const PickleValue*> items;  // May form cycles.
};

class Pickle {
 public:
  static constexpr size_t kMaxValueCount = 1'000'000;

  // Throws a UserError if `bytes` are corrupt, nest too deeply, hold more than kMaxValueCount
  // values, or name a global other than collections.OrderedDict that `is_known_global` rejects.
  Pickle(std::string_view bytes, const std::function<bool(std::string_view)>& is_known_global);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace baton
