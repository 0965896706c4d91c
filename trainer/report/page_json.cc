#include "trainer/report/page_json.h"

#include <cmath>

namespace baton {
namespace {

nlohmann::ordered_json ToJson(const Paragraph& paragraph) {
  return {{"type", "paragraph"}, {"text", paragraph.text}};
}

nlohmann::ordered_json ToJson(const Preformatted& block) {
  return {{"type", "preformatted"}, {"text", block.text}, {"summary", block.summary}};
}

nlohmann::ordered_json ToJson(const Table::Cell& cell) {
  nlohmann::ordered_json json = {{"text", cell.text}};
  if (!cell.detail.empty()) json["detail"] = cell.detail;
  if (cell.value && std::isfinite(*cell.value)) json["value"] = *cell.value;
  if (cell.heat && std::isfinite(*cell.heat)) json["heat"] = *cell.heat;
  if (cell.is_best) json["isBest"] = true;
  return json;
}

nlohmann::ordered_json ToJson(const LinkedTable& linked_table) {
  const Table& table = linked_table.table;
  nlohmann::ordered_json columns = nlohmann::ordered_json::array(), rows = columns;
  for (const Table::Column& column : table.columns)
    columns.push_back({{"header", column.header}, {"isNumeric", column.is_numeric}});
  for (const Table::Row& row : table.rows) {
    nlohmann::ordered_json cells = nlohmann::ordered_json::array();
    for (const Table::Cell& cell : row.cells) cells.push_back(ToJson(cell));
    rows.push_back({{"cells", std::move(cells)}, {"settingIndex", row.setting_index}});
  }
  for (const LinkedTable::Link& link : linked_table.links)
    rows.at(link.row_index)["cells"].at(link.column_index)["viewId"] = link.view_id;
  return {{"type", "table"},
          {"title", table.title},
          {"caption", table.caption},
          {"labelColumnCount", table.label_column_count},
          {"columns", std::move(columns)},
          {"rows", std::move(rows)}};
}

}  // namespace

nlohmann::ordered_json ToJson(const Figure& figure) {
  return {{"type", "figure"},
          {"name", figure.name},
          {"title", figure.title},
          {"caption", figure.caption},
          {"specification", figure.specification},
          {"fields", figure.fields},
          {"headers", figure.headers},
          {"rows", figure.rows}};
}

nlohmann::ordered_json ToJson(const std::vector<Section>& sections) {
  nlohmann::ordered_json json = nlohmann::ordered_json::array();
  for (const Section& section : sections) {
    nlohmann::ordered_json blocks = nlohmann::ordered_json::array();
    for (const ReportBlock& block : section.blocks)
      blocks.push_back(std::visit([](const auto& content) { return ToJson(content); }, block));
    json.push_back({{"heading", section.heading}, {"blocks", std::move(blocks)}});
  }
  return json;
}

std::string SerializePageJson(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

}  // namespace baton
