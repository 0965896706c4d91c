#include "data/formats/json_reader.h"

#include <simdjson.h>

#include <algorithm>
#include <format>
#include <utility>

#include "base/strings.h"
#include "data/formats/conversation.h"
#include "data/formats/json_extent.h"

namespace baton {
namespace {

namespace dom = simdjson::dom;

std::string DescribeJsonError(simdjson::error_code error) {
  if (error == simdjson::STRING_ERROR)
    return "a string has an invalid escape, such as half of a surrogate pair";
  if (error == simdjson::TAPE_ERROR)
    return "a comma, colon, bracket or double quote is missing or extra";
  return simdjson::error_message(error);
}

std::optional<std::string_view> GetJsonString(simdjson::simdjson_result<dom::element> value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? std::optional(text) : std::nullopt;
}

void ReadMessageContent(dom::element content, RawMessage& message) {
  if (content.is_string()) message.content = content.get_string().value();
  if (!content.is_array()) return;
  for (const dom::element part : dom::array(content)) {
    message.AppendPart(part.is_string() ? part.get_string().value() : GetJsonString(part["text"]));
    if (const auto type = GetJsonString(part["type"])) message.CheckPartType(*type);
  }
}

Conversation ReadMessageList(dom::element list) {
  if (!list.is_array()) return std::unexpected("its messages are not a list");
  std::vector<RawMessage> messages;
  for (const dom::element element : dom::array(list)) {
    RawMessage& message = messages.emplace_back();
    if (!element.is_object()) continue;
    for (const auto [name, value] : dom::object(element)) {
      const MessageKey key = ParseMessageKey(name);
      if (key == MessageKey::kRole && value.is_string()) message.role = value.get_string().value();
      if (key == MessageKey::kContent) ReadMessageContent(value, message);
      if (key == MessageKey::kToolCalls)
        message.CheckToolCalls(value.is_string() ? std::string(value) : simdjson::minify(value));
    }
  }
  return MakeConversation(std::move(messages));
}

// Returns std::nullopt unless `value` is a number or a boolean.
std::optional<std::string> FormatLabel(dom::element value) {
  if (value.is_bigint())
    return ParseNumber<double>(value.get_bigint().value()).transform(FormatValue<double>);
  // pandas stores an integer column with missing values as floats. FormatValue gives 1 for 1.0.
  if (value.type() == dom::element_type::DOUBLE) return FormatValue(value.get_double().value());
  if (value.is_number() || value.is_bool()) return simdjson::minify(value);
  return std::nullopt;
}

std::string FormatOtherFields(dom::object object, const RecordSchema& schema) {
  std::vector<std::string> members;
  for (const dom::key_value_pair member : object) {
    if (schema.IsOtherField(ToLower(member.key))) members.push_back(simdjson::minify(member));
  }
  return "{" + JoinStrings(members, ",") + "}";
}

class JsonReader : public RecordReader {
 public:
  JsonReader(JsonScanner scanner, RecordSchema schema)
      : scanner_(std::move(scanner)), schema_(std::move(schema)) {
    parser_.number_as_string(true);  // Otherwise an integer beyond 64 bits is an error.
  }

  std::optional<Record> ReadNext() override {
    const std::optional<JsonRecordText> record = scanner_.ReadNext();
    if (!record) return std::nullopt;
    if (!record->problem.empty()) return Record{.problem = record->problem};
    const std::string finite = record->has_non_finite ? ReplaceNonFinite(record->text) : "";
    const std::string_view text = record->has_non_finite ? finite : record->text;
    dom::object object;
    if (const simdjson::error_code error = parser_.parse(text.data(), text.size()).get(object))
      return Record{.problem = "within the record, " + DescribeJsonError(error)};
    return ReadFields(object);
  }

  std::string GetLocation() const override { return scanner_.GetLocation(); }

 private:
  Record ReadFields(dom::object object) const {
    Record record;
    // Of two equal keys the last one counts, as in Python.
    std::map<std::string_view, dom::element> values;
    for (const auto [key, value] : object) {
      record.AddFieldName(key);
      if (schema_.Contains(ToLower(key))) values[key] = value;
    }
    for (const auto& [key, value] : values) {
      const std::string name = ToLower(key);
      if (name == schema_.messages && !value.is_null()) {
        if (record.messages) return {.problem = std::format("it has \"{}\" twice", name)};
        record.messages = value.is_string() ? ParseConversation(value.get_string().value())
                                            : ReadMessageList(value);
      }
      std::optional<std::string> text;
      if (name == schema_.label) text = FormatLabel(value);
      if (value.is_string() && schema_.strings.contains(name)) text = value.get_string().value();
      if (text && !record.fields.emplace(name, *std::move(text)).second)
        return {.problem = std::format("it has \"{}\" twice", name)};
    }
    if (schema_.reads_other_fields) record.other_fields_json = FormatOtherFields(object, schema_);
    return record;
  }

  JsonScanner scanner_;
  RecordSchema schema_;
  dom::parser parser_;
};

}  // namespace

std::unique_ptr<RecordReader> MakeJsonReader(JsonScanner scanner, RecordSchema schema) {
  return std::make_unique<JsonReader>(std::move(scanner), std::move(schema));
}

Conversation ParseConversation(std::string_view json) {
  dom::parser parser;
  dom::element list;
  if (const simdjson::error_code error = parser.parse(json.data(), json.size()).get(list))
    return std::unexpected("its messages are a string that is not JSON: " +
                           DescribeJsonError(error));
  return ReadMessageList(list);
}

}  // namespace baton
