#include "model/formats/pickle.h"

#include <map>
#include <utility>

#include "base/error.h"
#include "model/formats/tensor_view.h"

namespace baton {
namespace {

using Kind = PickleValue::Kind;

constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr size_t kMaxGlobalBytes = 200;

void ValidatePickle(bool is_valid) {
  if (!is_valid) throw UserError("its pickle is damaged");
}

// Pickle's stack machine. The comments on the cases give the opcodes' names in pickletools.
class Unpickler {
 public:
  Unpickler(std::string_view bytes, const std::function<bool(std::string_view)>& is_known_global,
            std::deque<PickleValue>& values)
      : remaining_bytes_(bytes), is_known_global_(is_known_global), values_(values) {}

  const PickleValue* Load() {
    for (char opcode = ReadBytes(1)[0]; opcode != '.'; opcode = ReadBytes(1)[0])
      ExecuteOpcode(opcode);
    return PopValue();
  }

 private:
  void ExecuteOpcode(char opcode) {
    // clang-format off
    switch (opcode) {
      case '\x80': ReadBytes(1); break;                                       // PROTO
      case '\x95': ReadBytes(8); break;                                       // FRAME
      case 'N': PushValue({}); break;                                         // NONE
      case 'G': ReadBytes(8); PushValue({}); break;                           // BINFLOAT
      case '\x88': PushInteger(1); break;                                     // NEWTRUE
      case '\x89': PushInteger(0); break;                                     // NEWFALSE
      case 'K': PushInteger(ReadUnsigned(1)); break;                          // BININT1
      case 'M': PushInteger(ReadUnsigned(2)); break;                          // BININT2
      case 'J': PushSigned(4); break;                                         // BININT
      case '\x8a': PushSigned(ReadUnsigned(1)); break;                        // LONG1
      case '\x8c': PushText(ReadUnsigned(1)); break;                          // SHORT_BINUNICODE
      case 'X': PushText(ReadUnsigned(4)); break;                             // BINUNICODE
      case '(': PushMark(); break;                                            // MARK
      case ')':                                                               // EMPTY_TUPLE
      case ']': BuildContainer(Kind::kSequence, 0); break;                    // EMPTY_LIST
      case '\x85': BuildContainer(Kind::kSequence, 1); break;                 // TUPLE1
      case '\x86': BuildContainer(Kind::kSequence, 2); break;                 // TUPLE2
      case '\x87': BuildContainer(Kind::kSequence, 3); break;                 // TUPLE3
      case 't': BuildContainer(Kind::kSequence, PopMark()); break;            // TUPLE
      case '}': BuildContainer(Kind::kDict, 0); break;                        // EMPTY_DICT
      case 'a': ExtendContainer(Kind::kSequence, 1); break;                   // APPEND
      case 'e': ExtendContainer(Kind::kSequence, PopMark()); break;           // APPENDS
      case 's': ExtendContainer(Kind::kDict, 2); break;                       // SETITEM
      case 'u': ExtendContainer(Kind::kDict, PopMark()); break;               // SETITEMS
      case 'q': PutMemo(ReadUnsigned(1)); break;                              // BINPUT
      case 'r': PutMemo(ReadUnsigned(4)); break;                              // LONG_BINPUT
      case '\x94': PutMemo(memo_.size()); break;                              // MEMOIZE
      case 'h': GetMemo(ReadUnsigned(1)); break;                              // BINGET
      case 'j': GetMemo(ReadUnsigned(4)); break;                              // LONG_BINGET
      case 'c': PushLine(); PushLine(); PushGlobal(); break;                  // GLOBAL
      case '\x93': PushGlobal(); break;                                       // STACK_GLOBAL
      case 'R': PushCall(); break;                                            // REDUCE
      case 'Q': BuildContainer(Kind::kPersistent, 1); break;                  // BINPERSID
      case 'b': PopValue(); break;  // BUILD, which sets attributes such as a state dict's _metadata
      default:
        throw UserError("its pickle is damaged, or holds more than a state dict (opcode {:#04x})",
                        static_cast<uint8_t>(opcode));
    }
    // clang-format on
  }

  std::string_view ReadBytes(size_t count) {
    ValidatePickle(count <= remaining_bytes_.size());
    const std::string_view bytes = remaining_bytes_.substr(0, count);
    remaining_bytes_.remove_prefix(count);
    return bytes;
  }

  uint64_t ReadUnsigned(size_t byte_count) {
    uint64_t value = 0;
    for (size_t i = 0; i < byte_count; ++i)
      value |= uint64_t{static_cast<uint8_t>(ReadBytes(1)[0])} << 8 * i;
    return value;
  }

  void PushValue(PickleValue value) {
    if (values_.size() == Pickle::kMaxValueCount) {
      throw UserError("its pickle has more than the limit of {} values", Pickle::kMaxValueCount);
    }
    stack_.push_back(&values_.emplace_back(std::move(value)));
  }

  void PushInteger(int64_t value) { PushValue({.kind = Kind::kInteger, .integer = value}); }
  void PushText(size_t byte_count) {
    PushValue({.kind = Kind::kText, .text = std::string(ReadBytes(byte_count))});
  }

  void PushLine() {
    PushText(remaining_bytes_.find('\n'));
    ReadBytes(1);
  }

  // Pushes a little-endian two's-complement integer, or an opaque value if it exceeds 8 bytes.
  void PushSigned(size_t byte_count) {
    if (byte_count > 8) {
      ReadBytes(byte_count);
      return PushValue({});
    }
    const size_t unused_bits = (64 - 8 * byte_count) % 64;
    PushInteger(static_cast<int64_t>(ReadUnsigned(byte_count) << unused_bits) >> unused_bits);
  }

  // Values below the last mark cannot be popped.
  size_t CountValuesSinceMark() const {
    return stack_.size() - (marks_.empty() ? 0 : marks_.back());
  }

  PickleValue* PeekValue() const {
    ValidatePickle(CountValuesSinceMark() > 0);
    return stack_.back();
  }

  const PickleValue* PopValue() { return PopValues(1)[0]; }

  std::vector<const PickleValue*> PopValues(size_t count) {
    ValidatePickle(count <= CountValuesSinceMark());
    std::vector<const PickleValue*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void PushMark() {
    if (marks_.size() == kMaxNestingDepth) {
      throw UserError("its pickle nests deeper than the limit of {}", kMaxNestingDepth);
    }
    marks_.push_back(stack_.size());
  }

  // Removes the last mark, and returns the number of values above it.
  size_t PopMark() {
    ValidatePickle(!marks_.empty());
    const size_t count = CountValuesSinceMark();
    marks_.pop_back();
    return count;
  }

  void BuildContainer(Kind kind, size_t count) {
    PushValue({.kind = kind, .items = PopValues(count)});
  }

  void ExtendContainer(Kind kind, size_t count) {
    const std::vector<const PickleValue*> items = PopValues(count);
    ValidatePickle(PeekValue()->kind == kind && (kind != Kind::kDict || count % 2 == 0));
    PeekValue()->items.insert(PeekValue()->items.end(), items.begin(), items.end());
  }

  void PutMemo(uint64_t key) {
    ValidatePickle(memo_.size() <= values_.size());
    memo_[key] = PeekValue();
  }

  void GetMemo(uint64_t key) {
    ValidatePickle(memo_.contains(key));
    stack_.push_back(memo_[key]);
  }

  void PushGlobal() {
    const std::string& name = PopValue()->ExpectKind(Kind::kText).text;
    const std::string global = PopValue()->ExpectKind(Kind::kText).text + "." + name;
    ValidatePickle(global.size() <= kMaxGlobalBytes);
    if (global != kOrderedDict && !is_known_global_(global)) {
      throw UserError(
          "its pickle refers to {:?}, which isn't part of a plain state dict; save "
          "model.state_dict() alone, or as safetensors",
          global);
    }
    PushValue({.kind = Kind::kGlobal, .text = global});
  }

  // Records a call without executing it. OrderedDict() becomes an empty dict.
  void PushCall() {
    BuildContainer(Kind::kCall, 2);
    const bool has_no_arguments = PeekValue()->GetItem(1).ExpectKind(Kind::kSequence).items.empty();
    if (PeekValue()->GetItem(0).ExpectKind(Kind::kGlobal).text != kOrderedDict) return;
    ValidatePickle(has_no_arguments);
    *PeekValue() = {.kind = Kind::kDict};
  }

  std::string_view remaining_bytes_;
  const std::function<bool(std::string_view)>& is_known_global_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, PickleValue*> memo_;
};

}  // namespace

const PickleValue& PickleValue::ExpectKind(Kind expected) const {
  ValidatePickle(kind == expected);
  return *this;
}

const PickleValue& PickleValue::GetItem(size_t index) const {
  ValidatePickle(index < items.size());
  return *items[index];
}

Pickle::Pickle(std::string_view bytes, const std::function<bool(std::string_view)>& is_known_global)
    : root_(Unpickler(bytes, is_known_global, values_).Load()) {}

}  // namespace baton
