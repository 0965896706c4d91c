#include "trainer/report/page_assets.h"

namespace baton {
namespace {

constexpr unsigned char kVega[] = {
#embed "vega/build/vega.min.js"
};
constexpr unsigned char kVegaLite[] = {
#embed "vega-lite/build/vega-lite.min.js"
};
constexpr unsigned char kNotices[] = {
#embed "vega_notices.txt"
};
constexpr unsigned char kTheme[] = {
#embed "page/theme.js"
};
constexpr unsigned char kPageScript[] = {
#embed "page/dom.js" suffix(, )
#embed "page/figure.js" suffix(, )
#embed "page/filters.js" suffix(, )
#embed "page/table.js" suffix(, )
// Last, because it calls the others.
#embed "page/main.js"
};
constexpr unsigned char kStyle[] = {
#embed "page/page.css"
};
constexpr unsigned char kHeadlessScript[] = {
#embed "page/headless.js"
};

template <size_t kSize>
std::string_view AsText(const unsigned char (&bytes)[kSize]) {
  return {reinterpret_cast<const char*>(bytes), kSize};
}

// A browser's developer tools would request the source map.
std::string RemoveSourceMapUrl(std::string_view script) {
  return std::string(script.substr(0, script.rfind("//# sourceMappingURL=")));
}

}  // namespace

PageAssets GetPageAssets() {
  return {.libraries = RemoveSourceMapUrl(AsText(kVega)) + RemoveSourceMapUrl(AsText(kVegaLite)),
          .notices = AsText(kNotices),
          .theme = AsText(kTheme),
          .page_script = AsText(kPageScript),
          .style = AsText(kStyle),
          .headless_script = AsText(kHeadlessScript)};
}

}  // namespace baton
