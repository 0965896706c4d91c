// `baton report --figures`: a report's figures and tables as files for a paper.
#pragma once

#include <filesystem>

#include "trainer/report/page.h"

namespace baton {

// Writes each figure of `report.sections` as NAME.svg and NAME.csv, and each table as NAME.tex and
// NAME.csv, and creates `directory` if necessary. Names must be unique across figures and tables.
// Replaces only unmodified files of an earlier call; if another file has one of the
// names, throws a UserError before it writes anything.
void WriteFigureFiles(const Report& report, const std::filesystem::path& directory);

}  // namespace baton
