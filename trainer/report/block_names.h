// The file names of a report's figures and tables.
#pragma once

#include <string>
#include <vector>

#include "trainer/report/page.h"

namespace baton {

// Puts `prefix` and a space before the name of each figure and table.
void PrefixNames(const std::string& prefix, std::vector<ReportBlock>& blocks);

// Reduces each name to lower-case ASCII letters, digits and hyphens, and numbers repeated ones.
void NormalizeNames(std::vector<Section>& sections);

}  // namespace baton
