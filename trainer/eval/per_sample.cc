#include "trainer/eval/per_sample.h"

#include <cerrno>
#include <cstring>
#include <format>
#include <map>
#include <regex>

#include "base/files.h"
#include "base/paths.h"
#include "base/strings.h"
#include "data/options.h"
#include "trainer/ui/json_line.h"
#include "trainer/ui/log.h"

namespace baton {
namespace {

// Returns true if `path` starts as FormatSampleLine() starts a line.
bool IsPerSampleFile(const std::filesystem::path& path) {
  std::string head(256, '\0');
  OpenFile(path).read(head.data(), std::ssize(head));
  static const std::regex pattern(R"(^\{"id":"\w+-[0-9a-f]{16}(-\d+)?","task":"\w+","length":")");
  return std::regex_search(head, pattern);
}

// `occurrence` counts the entry's samples with the same content, from 1.
std::string FormatSampleLine(const ScoreEntry& entry, const SampleResult& result,
                             int64_t occurrence) {
  nlohmann::ordered_json json = {
      {"id", std::format("{}-{:016x}{}", entry.task, result.details.content_hash,
                         occurrence > 1 ? std::format("-{}", occurrence) : "")},
      {"task", entry.task},
      {"length", entry.length}};
  if (!entry.setting.empty()) json["setting"] = entry.setting;
  if (!entry.conditions.empty()) json["conditions"] = entry.conditions;
  json.update(DescribeSample(result));
  // The fields are inserted as text, since parsing would round an integer of more than 64 bits.
  std::string line = FormatJsonLine(json);
  const std::string& fields = result.details.fields_json;
  return line.insert(line.rfind('}'), R"(,"fields":)" + (fields.empty() ? "{}" : fields));
}

}  // namespace

nlohmann::ordered_json DescribeSample(const SampleResult& result) {
  using Json = nlohmann::ordered_json;
  const auto if_known = [](bool is_known, const Json& value) { return is_known ? value : Json(); };
  const SampleDetails& details = result.details;
  const bool has_fact = result.fact_position >= 0;
  const bool has_output = result.has_answer || !std::isnan(result.token_f1);
  Json json = {
      {"index", result.sample_index},
      {"tokens", if_known(details.token_count > 0, details.token_count)},
      {"fact_position", if_known(has_fact, result.fact_position)},
      {"fact_offset", if_known(has_fact, details.fact_offset)},
      {"fact_segment", if_known(has_fact, details.fact_segment_index + 1)},
      {"depth", has_fact ? Json(FormatDepthBucket(GetDepthBucket(result.fact_position))) : Json()},
      {"question", if_known(has_output, result.question)},
      {"target", if_known(has_output, result.target)},
      {"output", if_known(has_output, result.output)},
      {"correct", if_known(result.has_answer, result.is_exact_match)},
      {"target_log_probability", details.target_log_probability},
      {"target_tokens", details.target_token_count}};
  if (result.has_answer && (result.task.empty() || IsStoryTask(result.task)) &&
      !result.is_unlabelled)
    json["babilong_correct"] = result.is_babilong_match;
  for (const auto& [key, value] :
       {std::pair("symbol_accuracy", 1.0 * result.correct_symbol_count / result.symbol_count),
        {"token_f1", result.token_f1},
        {"rouge_l", result.rouge_l},
        {"recall", result.recall},
        {"loss", result.losses.mean()}}) {
    if (!std::isnan(value)) json[key] = value;
  }
  if (!result.is_finite) json["finite"] = false;
  return json;
}

void CheckPerSamplePath(const std::filesystem::path& path) {
  namespace fs = std::filesystem;
  // Baton and other programs would take such a file for a checkpoint, or fail to read it.
  const std::string extension = ToLower(path.extension().string());
  if (std::ranges::contains(SplitString(".h5 .csv .parquet .gz .zst .xz .bz2", ' '), extension)) {
    throw UserError("--per-sample writes uncompressed JSON Lines, so {} can't end in {}",
                    path.string(), extension);
  }
  if (!path.has_filename() || fs::is_directory(path))
    throw UserError("--per-sample needs the name of a file, but {} is a directory", path.string());
  if (fs::is_regular_file(path) && !fs::is_empty(path) && !IsPerSampleFile(path)) {
    throw UserError("{} exists and wasn't written by --per-sample; choose another name",
                    path.string());
  }
  const AtomicFile probe(path);
  CreateDirectories(fs::absolute(path).parent_path());
  if (!std::ofstream(probe.temporary_path()))
    throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
}

void WritePerSampleFile(const std::filesystem::path& path, const std::vector<ScoreEntry>& entries) {
  // The evaluation may have taken hours, in which the path may have become another file's.
  CheckPerSamplePath(path);
  AtomicFile file(path);
  std::ofstream out(file.temporary_path(), std::ios::binary);
  for (const ScoreEntry& entry : entries) {
    std::map<uint64_t, int64_t> occurrence_counts;
    for (const SampleResult& result : entry.results)
      out << FormatSampleLine(entry, result, ++occurrence_counts[result.details.content_hash]);
  }
  out.close();
  if (!out) throw UserError("cannot write {}: {}", path.string(), std::strerror(errno));
  file.Commit();
  Log("wrote {}", path.string());
}

}  // namespace baton
