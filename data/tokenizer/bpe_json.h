// Reads the normalizer, pre-tokenizer and model of a tokenizer.json whose model is BPE.
#pragma once

#include "data/tokenizer/json_fields.h"
#include "data/tokenizer/tokenizer_json.h"

namespace baton::tokenizer_json {

// Accepts byte-level and SentencePiece pipelines. Leaves the added tokens empty.
TokenizerSpec ParseBpe(const Json& root, TokenizerDialect dialect);

}  // namespace baton::tokenizer_json
