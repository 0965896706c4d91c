#include "trainer/report/block_names.h"

#include <format>
#include <set>

#include "base/strings.h"

namespace baton {
namespace {

constexpr size_t kMaxNameLength = 120;

// Returns null for text.
std::string* FindBlockName(ReportBlock& block) {
  if (auto* figure = std::get_if<Figure>(&block)) return &figure->name;
  if (auto* table = std::get_if<LinkedTable>(&block)) return &table->table.name;
  return nullptr;
}

std::string MakeFileStem(std::string_view name) {
  std::string stem;
  // The end of a long name is kept, since its start is usually the path of an evaluation's files.
  for (const char c : ToLower(name.substr(name.size() - std::min(name.size(), kMaxNameLength)))) {
    if (IsLetter(c) || IsDigit(c)) {
      stem += c;
    } else if (c != '\'' && !stem.empty() && !stem.ends_with('-')) {
      stem += '-';
    }
  }
  if (stem.ends_with('-')) stem.pop_back();
  return stem.empty() ? "figure" : stem;
}

}  // namespace

void PrefixNames(const std::string& prefix, std::vector<ReportBlock>& blocks) {
  for (ReportBlock& block : blocks) {
    if (std::string* name = FindBlockName(block)) name->insert(0, prefix + " ");
  }
}

void NormalizeNames(std::vector<Section>& sections) {
  std::set<std::string> used_names;
  for (Section& section : sections) {
    for (ReportBlock& block : section.blocks) {
      std::string* name = FindBlockName(block);
      if (name == nullptr) continue;
      const std::string stem = *name = MakeFileStem(*name);
      for (int number = 2; !used_names.insert(*name).second; ++number)
        *name = std::format("{}-{}", stem, number);
    }
  }
}

}  // namespace baton
