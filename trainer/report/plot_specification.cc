#include "trainer/report/plot_specification.h"

#include <algorithm>
#include <array>
#include <format>

#include "trainer/report/plot_channels.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// Up to this many rows, curves have invisible points, so that a tooltip shows each value.
constexpr size_t kMaxHoverPointCount = 2500;

Json MakeNotNullFilter(const Plot& plot, const PlotColumn& column) {
  return {{"filter", std::format("isValid(datum.{})", plot.GetField(column))}};
}

// Returns the layers of the vertical lines and their labels. A label that would overlap the
// previous line is omitted.
Json MakeRuleLayers(const Plot& plot, const PlotColumn& rule) {
  const std::string x = plot.GetField(*plot.FindColumn(PlotRole::kX)), label = plot.GetField(rule);
  const Json transform = {
      {{"joinaggregate", {{{"op", "max"}, {"field", x}, {"as", "last"}}}}},
      MakeNotNullFilter(plot, rule),
      {{"window", {{{"op", "lag"}, {"field", x}, {"as", "previous"}}}}, {"sort", {{{"field", x}}}}},
      {{"filter", std::format("datum.{} !== datum.previous", x)}}};
  Json label_transform = transform;
  label_transform.push_back(
      {{"filter", std::format("!datum.previous || datum.{} - datum.previous > 0.02 * datum.last * "
                              "(length('' + datum.{}) + 1)",
                              x, label)}});
  return {{{"transform", transform},
           {"mark", {{"type", "rule"}, {"color", "#f0b48c"}}},
           {"encoding", {{"y", nullptr}, {"color", nullptr}}}},
          {{"transform", label_transform},
           {"mark", {{"type", "text"}, {"y", -3}, {"baseline", "bottom"}, {"color", "#9a4a12"}}},
           {"encoding", {{"y", nullptr}, {"color", nullptr}, {"text", {{"field", label}}}}}}};
}

Json MakeHeatMapLayers(const Plot& plot) {
  const PlotColumn& heat = *plot.FindColumn(PlotRole::kHeat);
  const std::string field = plot.GetField(heat);
  const bool is_percent = heat.scale == PlotScale::kPercent;
  // Above a single panel, the legend would separate the panel from its title.
  const bool is_legend_on_right = is_percent && plot.panels().size() == 1;
  const Json color = {{"field", field},
                      {"type", "quantitative"},
                      {"title", heat.header},
                      {"scale", {{"scheme", "blues"}, {"domain", {0, is_percent ? 100 : 1}}}},
                      {"legend",
                       {{"orient", is_legend_on_right ? "right" : "top"},
                        {"titleLimit", 0},
                        {"gradientLength", is_legend_on_right ? 100 : 140}}}};
  Json layers = {{{"mark", {{"type", "rect"}, {"stroke", "white"}, {"strokeWidth", 0.5}}},
                  {"encoding", {{"color", color}}}}};
  if (!is_percent) return layers;
  const Json text_color = {{"expr", std::format("datum.{} > 60 ? 'white' : 'black'", field)}};
  layers.push_back(
      {{"mark", {{"type", "text"}, {"color", text_color}}},
       {"encoding", {{"text", {{"field", field}, {"type", "quantitative"}, {"format", ".0f"}}}}}});
  return layers;
}

Json MakePointLayers(const Plot& plot) {
  const bool is_dot_plot = plot.FindColumn(PlotRole::kY)->scale == PlotScale::kCategory;
  const PlotColumn *color = plot.FindColumn(PlotRole::kColor),
                   *low = plot.FindColumn(PlotRole::kLow);
  Json layers = Json::array();
  const auto add_layer = [&](Json mark, Json encoding = Json::object()) -> Json& {
    // Series are shifted by a few pixels, so that their intervals don't cover each other.
    if (color != nullptr && low != nullptr && (is_dot_plot || plot.kind() == PlotKind::kLines)) {
      mark[is_dot_plot ? "yOffset" : "xOffset"]["expr"] = std::format(
          "3 * (indexof(domain('color'), datum.{}) - (length(domain('color')) - 1) / 2)",
          plot.GetField(*color));
    }
    return layers.emplace_back(Json{{"mark", mark}, {"encoding", encoding}});
  };
  if (const PlotColumn* rule = plot.FindColumn(PlotRole::kRule))
    layers = MakeRuleLayers(plot, *rule);
  if (low != nullptr) {
    add_layer({{"type", "rule"}, {"opacity", 0.7}},
              {{is_dot_plot ? "x" : "y", {{"field", plot.GetField(*low)}}},
               {is_dot_plot ? "x2" : "y2",
                {{"field", plot.GetField(*plot.FindColumn(PlotRole::kHigh))}}}});
  }
  if (plot.kind() != PlotKind::kPoints) {
    Json encoding = {{"tooltip", MakeTooltipChannel(plot, /*is_for_series=*/true)}};
    if (const PlotColumn* dash = plot.FindColumn(PlotRole::kDash))
      encoding["strokeDash"] = MakeLegendChannel(plot, *dash);
    add_layer({{"type", "line"}, {"strokeWidth", 1.4}}, encoding);
  }
  const Json point = {{"type", "point"},
                      {"filled", true},
                      {"opacity", 1},
                      {"size", plot.kind() == PlotKind::kPoints ? 55 : 24}};
  if (plot.kind() != PlotKind::kCurves) {
    Json& layer = add_layer(point);
    if (const PlotColumn* shape = plot.FindColumn(PlotRole::kShape))
      layer["encoding"]["shape"] = MakeLegendChannel(plot, *shape);
  } else if (plot.rows().size() <= kMaxHoverPointCount) {
    add_layer({{"type", "point"}, {"filled", true}, {"opacity", 0}, {"size", 60}});
  }
  if (const PlotColumn* dot = plot.FindColumn(PlotRole::kDot))
    add_layer(point)["transform"] = Json::array({MakeNotNullFilter(plot, *dot)});
  if (const PlotColumn* flag = plot.FindColumn(PlotRole::kFlag)) {
    Json shape = MakeLegendChannel(plot, *flag);
    constexpr std::array kOutlines = {"square", "diamond", "triangle-down", "triangle-up",
                                      "circle"};
    shape["scale"] = {{"domain", plot.ListValues(*flag)}, {"range", Json::array()}};
    for (const Json& name : plot.ListValues(*flag)) {
      const size_t index =
          std::ranges::find(flag->order, name.get<std::string>()) - flag->order.begin();
      shape["scale"]["range"].push_back(kOutlines[std::min(index, kOutlines.size() - 1)]);
    }
    add_layer(
        {{"type", "point"}, {"filled", false}, {"size", 130}, {"strokeWidth", 1}, {"opacity", 1}},
        {{"shape", shape}, {"color", {{"value", "#222"}}}})["transform"] =
        Json::array({MakeNotNullFilter(plot, *flag)});
  }
  return layers;
}

// Sets the size of one panel.
void SetPanelSize(const Plot& plot, Json& panel) {
  const bool is_faceted = plot.panels().size() > 1;
  panel["width"] = is_faceted ? 250 : 380;
  panel["height"] = is_faceted ? 160 : 220;
  if (plot.kind() == PlotKind::kHeatMap) {
    const bool has_text = plot.FindColumn(PlotRole::kHeat)->scale == PlotScale::kPercent;
    // A faceted panel has room for its title, which would otherwise push it away from its axis.
    if (!has_text || plot.ListValues(*plot.FindColumn(PlotRole::kX)).size() > 6 || !is_faceted)
      panel["width"] = {{"step", has_text ? 48 : 15}};
    panel["height"] = {{"step", has_text ? 24 : 15}};
  } else if (plot.FindColumn(PlotRole::kY)->scale == PlotScale::kCategory) {
    panel["height"] = {{"step", plot.FindColumn(PlotRole::kColor) != nullptr ? 28 : 18}};
  }
}

}  // namespace

Json MakePlotSpecification(const Plot& plot, size_t panel_column_count) {
  Json parameters = Json::array();
  Json encoding = {{"x", MakePositionChannel(plot, *plot.FindColumn(PlotRole::kX), parameters)},
                   {"y", MakePositionChannel(plot, *plot.FindColumn(PlotRole::kY), parameters)},
                   {"tooltip", MakeTooltipChannel(plot, /*is_for_series=*/false)}};
  if (const PlotColumn* color = plot.FindColumn(PlotRole::kColor))
    encoding["color"] = MakeLegendChannel(plot, *color);
  Json panel = {{"encoding", encoding},
                {"layer", plot.kind() == PlotKind::kHeatMap ? MakeHeatMapLayers(plot)
                                                            : MakePointLayers(plot)}};
  SetPanelSize(plot, panel);
  if (plot.FindColumn(PlotRole::kShape) != nullptr)
    panel["resolve"]["scale"]["shape"] = "independent";
  const size_t panel_count = plot.panels().size();
  if (panel_count == 1) {
    panel["params"] = parameters;
    if (!plot.panels()[0].empty()) panel["title"] = {{"text", plot.panels()[0]}, {"fontSize", 11}};
    return panel;
  }
  parameters.push_back({{"name", "panel_titles"}, {"value", Json::array()}});
  for (const Plot::PanelTitle& title : plot.panels()) parameters.back()["value"].push_back(title);
  if (panel_column_count < 2 || panel_column_count > 5)
    panel_column_count = panel_count == 4 ? 2 : 3;
  const Json header = {{"labelExpr", "panel_titles[datum.value - 1]"}, {"labelLimit", 0}};
  return {{"params", parameters},
          {"facet",
           {{"field", kPanelField}, {"type", "ordinal"}, {"title", nullptr}, {"header", header}}},
          {"columns", std::min(panel_column_count, panel_count)},
          {"spec", panel},
          {"resolve", {{"axis", {{"x", "independent"}}}}}};
}

}  // namespace baton
