#include "trainer/report/page.h"

#include <format>
#include <fstream>

#include "trainer/report/page_assets.h"
#include "trainer/report/page_json.h"

namespace baton {
namespace {

constexpr std::string_view kDoctypeLine = "<!doctype html><!-- A Baton report -->";

// Allows no request. Vega compiles its expressions to functions, which needs 'unsafe-eval'.
constexpr std::string_view kContentSecurityPolicy =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline' 'unsafe-eval'; "
    "img-src data:; base-uri 'none'; form-action 'none'";

// With every "<" replaced by `escape`, `text` can't end its element or start another.
std::string EscapeLessThan(std::string_view text, std::string_view escape) {
  std::string escaped;
  for (const char c : text) escaped += c == '<' ? escape : std::string_view(&c, 1);
  return escaped;
}

std::string RenderJsonElement(const nlohmann::ordered_json& json) {
  return std::format("<script type=\"application/json\">{}</script>\n",
                     EscapeLessThan(SerializePageJson(json), "\\u003c"));
}

// Returns an element for the main view, and then one for each subview.
std::string RenderViewElements(const Report& report) {
  nlohmann::ordered_json settings = nlohmann::ordered_json::array();
  for (const Report::Setting& setting : report.settings)
    settings.push_back({{"name", setting.name}, {"labels", setting.labels}});
  std::vector<std::string> view_ids = {""};
  for (const View& view : report.subviews) view_ids.push_back(view.id);

  std::string html = RenderJsonElement({{"title", report.title},
                                        {"sections", ToJson(report.sections)},
                                        {"axes", report.axes},
                                        {"settings", std::move(settings)},
                                        {"viewIds", view_ids}});
  for (const View& view : report.subviews)
    html += RenderJsonElement({{"title", view.title}, {"sections", ToJson(view.sections)}});
  return html;
}

}  // namespace

void RequireReportSupport() { GetPageAssets(); }

std::string RenderPage(const Report& report) {
  const PageAssets assets = GetPageAssets();
  // Without an icon, a browser would request one from the server that hosts the page.
  return std::format(R"({}
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{}">
<title>Baton report</title><link rel="icon" href="data:,">
<style>{}</style></head><body>
<noscript>This report needs JavaScript. It works offline.</noscript>
<footer><details><summary>Drawn with Vega and Vega-Lite: licenses</summary><pre>{}</pre></details></footer>
{}<script>{}</script>
<script type="module">{}{}</script>
</body></html>
)",
                     kDoctypeLine, kContentSecurityPolicy, assets.style,
                     EscapeLessThan(assets.notices, "&lt;"), RenderViewElements(report),
                     assets.libraries, assets.theme, assets.page_script);
}

bool IsReportFile(const std::filesystem::path& file) {
  std::string prefix(kDoctypeLine.size(), '\0');
  std::ifstream(file).read(prefix.data(), std::ssize(prefix));
  return prefix == kDoctypeLine;
}

}  // namespace baton
