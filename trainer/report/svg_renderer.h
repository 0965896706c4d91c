// Renders figures as SVG without a browser, by running the page's libraries and theme in QuickJS.
#pragma once

#include <string>
#include <vector>

namespace baton {

// Returns an SVG file for each of `figures`, the serialized results of ToJson(const Figure&).
// Throws std::runtime_error if Vega rejects one.
std::vector<std::string> RenderSvgFiles(const std::vector<std::string>& figures);

}  // namespace baton
