#include "trainer/setup/weight_names.h"

#include <format>
#include <map>
#include <regex>
#include <set>
#include <utility>

#include "base/strings.h"

namespace baton {
namespace {

// The groups are the text before the layer index, the index, and the text after it.
bool MatchLayerName(const std::string& weight_name, std::smatch& match) {
  static const std::regex kPattern(R"((.*\blayers\.)(\d{1,4})(\..*))");
  return std::regex_match(weight_name, match, kPattern);
}

std::string FormatLayerRanges(const std::set<int64_t>& layers) {
  std::string text;
  for (const int64_t layer : layers) {
    if (!layers.contains(layer - 1)) {
      text += std::format("{}{}", text.empty() ? "" : ",", layer);
    } else if (!layers.contains(layer + 1)) {
      text += std::format("-{}", layer);
    }
  }
  return layers.size() > 1 ? "{" + text + "}" : text;
}

}  // namespace

std::optional<int64_t> FindLayerIndex(const std::string& weight_name) {
  std::smatch match;
  if (!MatchLayerName(weight_name, match)) return std::nullopt;
  return std::stoll(match.str(2));
}

std::string FormatWeightNames(const std::vector<std::string>& weight_names) {
  std::map<std::pair<std::string, std::string>, std::set<int64_t>> layers_by_affixes;
  for (const std::string& name : weight_names) {
    if (std::smatch match; MatchLayerName(name, match)) {
      layers_by_affixes[{match.str(1), match.str(3)}].insert(std::stoll(match.str(2)));
    } else {
      layers_by_affixes.try_emplace({name, ""});
    }
  }
  std::vector<std::string> texts;
  texts.reserve(layers_by_affixes.size());
  for (const auto& [affixes, layers] : layers_by_affixes)
    texts.push_back(affixes.first + FormatLayerRanges(layers) + affixes.second);
  return JoinStrings(texts, ", ");
}

}  // namespace baton
