// The tables of scores.h.
#include <algorithm>
#include <cmath>
#include <format>
#include <functional>
#include <set>

#include "base/strings.h"
#include "trainer/eval/group_table.h"
#include "trainer/eval/scores.h"

namespace baton {
namespace {

// Returns the distinct values of `member` in `entries`, in order of first appearance.
std::vector<std::string> ListDistinctValues(const std::vector<ScoreEntry>& entries,
                                            std::string ScoreEntry::* member) {
  std::vector<std::string> values;
  for (const ScoreEntry& entry : entries) {
    if (!std::ranges::contains(values, entry.*member)) values.push_back(entry.*member);
  }
  return values;
}

std::string FormatLossByPosition(const PositionLosses& losses) {
  std::string text;
  for (const LossGroup& group : GroupLosses(losses))
    text += std::format("{:>11}  {:.4f}\n", group.label, group.sum / group.token_count);
  return text;
}

// Formats a task-by-length grid of `format_entry` values. Omits rows whose values are all empty,
// and returns "" if no row remains.
std::string FormatGrid(const std::vector<ScoreEntry>& entries, std::string_view title,
                       const std::function<std::string(const ScoreEntry&)>& format_entry) {
  const std::vector<std::string> lengths = ListDistinctValues(entries, &ScoreEntry::length);
  const std::vector<std::string> settings = ListDistinctValues(entries, &ScoreEntry::setting);
  const auto format_setting = [&](std::string_view text) {
    const size_t width = std::ranges::max(settings, {}, &std::string::size).size();
    return settings.size() > 1 ? std::format(" {:<{}}", text, std::max<size_t>(width, 7)) : "";
  };
  std::string rows;
  for (const std::string& task : ListDistinctValues(entries, &ScoreEntry::task)) {
    for (const std::string& setting : settings) {
      std::string row;
      bool has_value = false;
      for (const std::string& length : lengths) {
        const auto entry = std::ranges::find_if(entries, [&](const ScoreEntry& candidate) {
          return candidate.task == task && candidate.length == length &&
                 candidate.setting == setting;
        });
        const std::string text = entry != entries.end() ? format_entry(*entry) : "";
        has_value = has_value || !text.empty();
        row += std::format(" {:>15}", text.empty() ? "-" : text);
      }
      if (has_value) rows += std::format("{:<9}{}{}\n", task, format_setting(setting), row);
    }
  }
  if (rows.empty()) return "";
  std::string heading = std::format("{}\n{:<9}{}", title, "task", format_setting("setting"));
  for (const std::string& length : lengths) heading += std::format(" {:>15}", length);
  return heading + "\n" + rows + "\n";
}

}  // namespace

std::string FormatConditions(const std::string& conditions) {
  return conditions.empty() ? "" : std::format("with {}\n\n", conditions);
}

std::string FormatTable(const std::vector<ScoreEntry>& entries, bool by_position) {
  int64_t max_sample_count = 0;
  for (const ScoreEntry& entry : entries)
    max_sample_count = std::max(max_sample_count, entry.totals.sample_count);
  const auto has_fewer_samples = [&](const ScoreEntry& entry) {
    return entry.totals.sample_count > 0 && entry.totals.sample_count < max_sample_count;
  };
  const auto format_percent = [](const Accuracy& accuracy) {
    return accuracy.total_count > 0 ? std::format("{:.1f}", 100 * accuracy.value()) : "";
  };
  std::string table = FormatConditions(entries.front().conditions);
  table += FormatGrid(entries,
                      std::format("exact match / BABILong score, in % of {}{}",
                                  std::ranges::any_of(entries, has_fewer_samples) ? "up to " : "",
                                  FormatCount(max_sample_count, "sample")),
                      [&](const ScoreEntry& entry) {
                        const Accuracy babilong = entry.totals.GetBabilongScore();
                        return format_percent(entry.totals.exact_match) +
                               (babilong.total_count > 0 ? " / " : "") + format_percent(babilong);
                      });
  table += FormatGrid(entries, "exact match, 95% interval", [](const ScoreEntry& entry) {
    const auto [low, high] = entry.totals.exact_match.ComputeWilsonInterval(entry.distinct_count);
    return entry.totals.exact_match.total_count > 0
               ? std::format("{:.1f} to {:.1f}", 100 * low, 100 * high)
               : "";
  });
  table += FormatGrid(entries, "symbols right, in %", [&](const ScoreEntry& entry) {
    return format_percent(entry.totals.symbols);
  });
  const auto format_mean = [](const MeanScore& mean) {
    return std::format("{:.1f}", 100 * mean.value());
  };
  table += FormatGrid(entries, "recall of the expected items, in %", [&](const ScoreEntry& entry) {
    return entry.totals.recall.count > 0 ? format_mean(entry.totals.recall) : "";
  });
  table += FormatGrid(entries, "token F1 / ROUGE-L, in %", [&](const ScoreEntry& entry) {
    const ScoreAccumulator& totals = entry.totals;
    return totals.token_f1.count > 0
               ? format_mean(totals.token_f1) + " / " + format_mean(totals.rouge_l)
               : "";
  });
  table += FormatGrid(entries, "perplexity / bits per byte", [](const ScoreEntry& entry) {
    const ScoreAccumulator& totals = entry.totals;
    return totals.scored_bytes > 0 ? std::format("{:.2f} / {:.3f}", std::exp(totals.mean_loss()),
                                                 totals.bits_per_byte())
                                   : "";
  });
  table += FormatGroupTables(entries);
  std::set<std::string> printed_notes;
  for (const ScoreEntry& entry : entries) {
    const std::string name = std::format("{} at {}", entry.task, entry.length);
    if (by_position && entry.totals.scored_bytes > 0)
      table += std::format("{}: loss by position in the segment\n{}\n", name,
                           FormatLossByPosition(entry.totals.losses));
    std::vector<std::string> notes = ListNotes(entry);
    if (has_fewer_samples(entry))
      notes.insert(notes.begin(),
                   std::format("{}: {}", name, FormatCount(entry.totals.sample_count, "sample")));
    for (const std::string& note : notes) {
      if (printed_notes.insert(note).second) table += note + "\n";
    }
  }
  if (table.ends_with("\n\n")) table.pop_back();
  return table;
}

std::string FormatTable(const TextScore& score) {
  const std::string positions = FormatLossByPosition(score.by_position);
  return std::format(
      "{}tokens      {}\nloss        {:.4f}\nperplexity  {:.2f}\nbits/byte   {:.4f}\n{}{}",
      FormatConditions(score.conditions), score.token_count, score.loss, std::exp(score.loss),
      ComputeBitsPerByte(score.loss, score.token_count - 1, score.scored_bytes),
      positions.empty() ? "" : "\nloss by position in the segment\n", positions);
}

}  // namespace baton
