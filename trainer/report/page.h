// A report's content, and its form as one offline HTML page. All strings are plain text, and may be
// invalid UTF-8.
#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "trainer/report/figure.h"
#include "trainer/ui/table.h"

namespace baton {

struct Paragraph {
  std::string text;
};

struct Preformatted {
  std::string text;
  std::string summary;  // If not empty, `text` is collapsed under it.
};

// A table whose cells may link to views. The filters apply to rows whose `setting_index` is in
// Report::settings.
struct LinkedTable {
  struct Link {
    size_t row_index = 0, column_index = 0;
    std::string view_id;
  };

  Table table;
  std::vector<Link> links;
};

// Consecutive figures are laid out side by side where they fit.
using ReportBlock = std::variant<Paragraph, Preformatted, Figure, LinkedTable>;

struct Section {
  std::string heading;  // Also its entry in the navigation bar.
  std::vector<ReportBlock> blocks;
};

// What the page shows at one time. The URL's fragment selects it, and it is rendered on demand.
struct View {
  std::string id;  // Unique in a report, such as a trial's name.
  std::string title;
  std::vector<Section> sections;
};

struct Report {
  struct Setting {
    std::string name;                 // The value of kSettingField in figures' rows.
    std::vector<std::string> labels;  // One per axis.
  };

  std::string title;
  std::vector<Section> sections;  // Of the main view. Only these are filtered and written as files.
  std::vector<std::string> axes;  // Each gets a filter.
  std::vector<Setting> settings;
  std::vector<View> subviews;  // Such as one per trial. A LinkedTable must lead to each.
};

// Throws a UserError if this build has no plotting libraries. Call it before expensive work.
void RequireReportSupport();

std::string RenderPage(const Report& report);
// Returns true if any release's RenderPage() produced `file`, so that it is safe to overwrite.
bool IsReportFile(const std::filesystem::path& file);

}  // namespace baton
