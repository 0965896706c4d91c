// What BERT shares with RoBERTa: a post-norm, bidirectional encoder with a sequence classification
// head.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

#include "model/backbones/family.h"

namespace baton::bert_like {

// An absent key has BERT's default. The config has classes if its `architectures` is
// [classifier_class_name].
Architecture ReadConfig(const nlohmann::json& config, const char* classifier_class_name);

// A BackboneFamily::make_size_config.
nlohmann::json MakeSizeConfig(const ResolvedBackboneShape& shape, int64_t max_row_count);

// Returns BERT's names.
WeightNames MakeWeightNames();

}  // namespace baton::bert_like
