// Replaces page_assets.cc and svg_renderer.cc in a build without their libraries.
#include "base/error.h"
#include "trainer/report/page_assets.h"
#include "trainer/report/svg_renderer.h"

#ifndef BATON_REPORTS
namespace baton {
namespace {

[[noreturn]] void ThrowReportsUnavailable() {
  throw UserError(
      "this Baton was built without Vega-Lite or QuickJS, which reports need; copy the directory "
      "to a host with a complete build, or see docs/guides/install.md");
}

}  // namespace

PageAssets GetPageAssets() { ThrowReportsUnavailable(); }

std::vector<std::string> RenderSvgFiles(const std::vector<std::string>& /*figures*/) {
  ThrowReportsUnavailable();
}

}  // namespace baton
#endif
