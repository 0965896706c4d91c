// A report's content as the JSON that the scripts in page/ read.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "trainer/report/page.h"

namespace baton {

nlohmann::ordered_json ToJson(const Figure& figure);
nlohmann::ordered_json ToJson(const std::vector<Section>& sections);

// Replaces invalid UTF-8 with U+FFFD.
std::string SerializePageJson(const nlohmann::ordered_json& json);

}  // namespace baton
