// Parses JSON records with simdjson.
#pragma once

#include <memory>
#include <string_view>

#include "data/formats/json_scanner.h"
#include "data/formats/record_reader.h"

namespace baton {

std::unique_ptr<RecordReader> MakeJsonReader(JsonScanner scanner, RecordSchema schema);

// Parses a string field that holds a list of messages as JSON.
Conversation ParseConversation(std::string_view json);

}  // namespace baton
