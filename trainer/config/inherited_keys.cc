#include "trainer/config/inherited_keys.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "trainer/config/field.h"

namespace baton {

bool IsBackboneKey(std::string_view key) {
  constexpr std::array kKeys = {"model.pretrained", "model.arch",       "model.layers",
                                "model.width",      "model.heads",      "model.key_heads",
                                "model.mlp_width",  "model.vocabulary", "data.tokenizer",
                                "data.vocabulary"};
  return std::ranges::contains(kKeys, key);
}

void InheritModelKeys(Config stored, Config& requested) {
  const auto is_explicit = [&](const std::string& key) {
    return requested.explicit_keys.contains(key);
  };
  MemoryOptions& memory = requested.model.memory;
  if (!is_explicit("model.memory.kind")) memory.kind = stored.model.memory.kind;
  if (!is_explicit("model.tuning.kind")) requested.model.tuning.kind = stored.model.tuning.kind;
  const bool shares_memory = std::ranges::any_of(
      memory.ListKinds(), [&](const auto& kind) { return stored.model.memory.HasKind(kind); });

  const auto is_inherited = [&](const ConfigField& field) {
    if (IsBackboneKey(field.key)) return !is_explicit(field.key) || field.get().front() == "auto";
    if (is_explicit(field.key) || !field.IsUsedBy(stored) || !field.IsUsedBy(requested))
      return false;
    if (field.key.starts_with("model.tuning."))
      return requested.model.tuning.kind == stored.model.tuning.kind;
    return field.key.starts_with("model.memory.") &&
           (memory.kind == stored.model.memory.kind ||
            (shares_memory && field.change_policy == ChangePolicy::kModel));
  };
  const std::vector<ConfigField> stored_fields = BindFields(stored);
  for (auto stored_field = stored_fields.begin();
       const ConfigField& field : BindFields(requested)) {
    const std::vector<std::string> value = (stored_field++)->get();
    if (is_inherited(field) && field.get() != value) field.set(value);
  }
}

}  // namespace baton
