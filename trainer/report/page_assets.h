// The JavaScript, CSS and license texts that are embedded in the program at build time.
#pragma once

#include <string>
#include <string_view>

namespace baton {

struct PageAssets {
  std::string libraries;     // Vega and Vega-Lite.
  std::string_view notices;  // Their licenses, and those of the code that they bundle.
  std::string_view theme, page_script, style;
  std::string_view headless_script;
};

// Throws a UserError if this build has no plotting libraries.
PageAssets GetPageAssets();

}  // namespace baton
