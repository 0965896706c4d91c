#include "trainer/report/plot_channels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kMaxValueTickCount = 12;
// In characters: what fits in a panel's width.
constexpr size_t kMaxLineLength = 48;
// Gives 0.001, 2048, 2.5k and 16.38k. A log axis leaves the labels of its minor ticks empty.
constexpr const char* kNumberLabel =
    "datum.label === '' ? '' : format(datum.value, abs(datum.value) >= 1e4 || datum.value % 500 "
    "=== 0 ? '.4~s' : '.4~g')";

size_t SumTextLengths(const Plot::Row& values) {
  size_t length = 0;
  for (const Json& value : values)
    length += value.dump(-1, ' ', false, Json::error_handler_t::replace).size() + 2;
  return length;
}

// Vega removes overlapping labels in the order of the ticks, so numbers are sorted.
Plot::Row ListTickValues(const Plot& plot, const PlotColumn& column) {
  Plot::Row values = plot.ListValues(column);
  if (column.scale != PlotScale::kCategory)
    std::ranges::sort(values, {}, [](const Json& value) { return value.get<double>(); });
  return values;
}

void SetLogScale(const Plot& plot, const PlotColumn& column, Json& channel) {
  const Plot::Row values = ListTickValues(plot, column);
  const auto first_positive =
      std::ranges::find_if(values, [](const Json& value) { return value.get<double>() > 0; });
  if (first_positive == values.end()) return;
  const double min_positive = *first_positive;
  const bool has_zero = first_positive != values.begin();
  channel["scale"] = {{"type", has_zero ? "symlog" : "log"}, {"nice", false}};
  if (has_zero) channel["scale"]["constant"] = min_positive / 2;
  if (column.role == PlotRole::kX && values.size() <= kMaxValueTickCount) {
    channel["axis"]["values"] = values;
  } else if (has_zero) {
    // Vega's own ticks on a symlog scale are evenly spaced in value, so they crowd at its end.
    channel["axis"]["values"] = {0};
    for (int power = std::ceil(std::log10(min_positive));
         std::pow(10, power) <= values.back().get<double>(); ++power)
      channel["axis"]["values"].push_back(std::pow(10, power));
  }
}

// Moves the title of a y axis above its labels, with a line for each comma-separated name. Rotated,
// it would be longer than a plot with few rows.
void SetHorizontalTitle(const PlotColumn& column, Json& channel) {
  constexpr int kLineHeight = 14, kPadding = 7;
  Json lines = Json::array();
  for (const auto line : std::views::split(column.header, std::string_view(", ")))
    lines.push_back(std::string(std::from_range, line));
  channel["axis"].update({{"title", lines},
                          {"titleAngle", 0},
                          {"titleAlign", "right"},
                          {"titleBaseline", "top"},
                          {"titleLineHeight", kLineHeight},
                          {"titleX", -kPadding},
                          {"titleY", -kLineHeight * std::ssize(lines) - 2}});
}

// Labels the x axis's ticks from the columns of kXLabel and kXHighlight.
void SetTickLabels(const Plot& plot, const PlotColumn& x, Json& axis, Json& parameters) {
  const auto add_lookup = [&](const char* name, const PlotColumn& column) {
    std::map<std::string, Json> values_by_tick;
    for (const Plot::Row& row : plot.rows())
      values_by_tick.try_emplace(row[plot.GetIndex(x)].dump(), row[plot.GetIndex(column)]);
    parameters.push_back({{"name", name}, {"value", values_by_tick}});
  };
  if (const PlotColumn* labels = plot.FindColumn(PlotRole::kXLabel)) {
    add_lookup("tick_labels", *labels);
    axis["values"] = ListTickValues(plot, x);
    axis["labelExpr"] = "tick_labels[datum.value]";
  }
  if (const PlotColumn* highlights = plot.FindColumn(PlotRole::kXHighlight)) {
    add_lookup("tick_highlights", *highlights);
    axis["labelColor"]["expr"] = "tick_highlights[datum.value] ? '#c2410c' : '#444'";
    axis["labelFontWeight"]["expr"] = "tick_highlights[datum.value] ? 'bold' : 'normal'";
    axis["labelAngle"] = -60;
  }
}

}  // namespace

Json MakePositionChannel(const Plot& plot, const PlotColumn& column, Json& parameters) {
  const bool is_x = column.role == PlotRole::kX;
  Json channel = {{"field", plot.GetField(column)}, {"title", column.header}};
  if (!column.axis_title.empty()) channel["title"] = column.axis_title;
  if (column.scale == PlotScale::kCategory) {
    channel.update({{"type", "ordinal"}, {"sort", nullptr}, {"axis", {{"labelLimit", 0}}}});
    if (!column.order.empty()) channel["scale"]["domain"] = plot.ListValues(column);
    const bool fits = !is_x || plot.kind() == PlotKind::kHeatMap ||
                      SumTextLengths(plot.ListValues(column)) <= kMaxLineLength + 8;
    channel["axis"]["labelAngle"] = fits ? 0 : -40;
    if (!is_x && plot.kind() == PlotKind::kPoints && plot.panels().size() == 1)
      SetHorizontalTitle(column, channel);
  } else {
    channel.update({{"type", "quantitative"},
                    {"scale", {{"zero", column.scale == PlotScale::kFromZero}}},
                    {"axis",
                     {{"labelExpr", kNumberLabel},
                      {"tickCount", 5},
                      {"labelOverlap", "greedy"},
                      {"labelSeparation", 4}}}});
    if (column.scale == PlotScale::kPercent) channel["scale"]["domain"] = {0, 100};
    if (column.scale == PlotScale::kLog) SetLogScale(plot, column, channel);
    // Ticks between the few values of a sweep's axis would suggest values such as 1.5 tokens.
    const bool has_value_ticks = is_x && column.scale == PlotScale::kLinear &&
                                 plot.kind() == PlotKind::kLines &&
                                 plot.ListValues(column).size() <= kMaxValueTickCount;
    if (has_value_ticks) channel["axis"]["values"] = ListTickValues(plot, column);
    if (has_value_ticks || (column.scale == PlotScale::kLog && is_x))
      channel["scale"].update({{"nice", false}, {"padding", 14}});
    if (is_x && plot.rows().front()[plot.GetIndex(column)].is_number_integer())
      channel["axis"]["tickMinStep"] = 1;
  }
  if (is_x) SetTickLabels(plot, column, channel["axis"], parameters);
  // Vega would thin explicit ticks out to the count.
  if (channel["axis"].contains("values")) channel["axis"].erase("tickCount");
  return channel;
}

Json MakeLegendChannel(const Plot& plot, const PlotColumn& column) {
  const Plot::Row values =
      column.order.empty() ? plot.ListValues(column) : Plot::Row(std::from_range, column.order);
  Json channel = {
      {"field", plot.GetField(column)},
      {"type", "nominal"},
      {"title", column.header},
      {"scale", {{"domain", values}}},
      {"legend", {{"orient", "top"}, {"labelLimit", 0}, {"titleLimit", 0}, {"symbolOpacity", 1}}}};
  const size_t line_length = kMaxLineLength * std::min<size_t>(plot.panels().size(), 2);
  channel["legend"]["columns"] =
      std::clamp<size_t>(line_length * values.size() / SumTextLengths(values), 1, values.size());
  if (column.role == PlotRole::kColor && values.size() > kMaxColorCount)
    channel["scale"]["scheme"] = "tableau20";
  return channel;
}

Json MakeTooltipChannel(const Plot& plot, bool is_for_series) {
  Json channel = Json::array();
  for (const PlotColumn& column : plot.columns()) {
    const bool names_series = column.role == PlotRole::kSetting || column.role == PlotRole::kDash ||
                              column.role == PlotRole::kColor;
    if ((is_for_series && !names_series) || !plot.HasValues(column)) continue;
    channel.push_back({{"field", plot.GetField(column)}, {"title", column.header}});
  }
  return channel;
}

}  // namespace baton
