#include "trainer/store/metrics_file.h"

#include <simdjson.h>

#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "trainer/ui/json_line.h"

namespace baton {

namespace {

constexpr std::streamsize kMaxLineBytes = 1 << 16;

// Returns the "step" of `line`, or 0. Avoids parsing the JSON, since a run can have millions of
// lines.
int64_t ScanStep(std::string_view line) {
  constexpr std::string_view kKey = "\"step\":";
  int64_t step = 0;
  const size_t key_offset = line.find(kKey);
  if (key_offset == std::string::npos) return 0;
  line = Trim(line.substr(key_offset + kKey.size()));
  std::from_chars(line.data(), line.data() + line.size(), step);
  return step;
}

// Calls `visit` for each line until it returns false, and returns the size of the lines before
// that. An incomplete last line or a long run of NUL bytes, which a crash can leave, counts as the
// end of the file.
int64_t ForEachLine(const std::filesystem::path& path,
                    const std::function<bool(std::string_view)>& visit) {
  std::ifstream file(path, std::ios::binary);
  std::string buffer(kMaxLineBytes, '\0');
  int64_t visited_bytes = 0;
  while (file.getline(buffer.data(), kMaxLineBytes).good() &&
         visit({buffer.data(), static_cast<size_t>(file.gcount() - 1)}))
    visited_bytes += file.gcount();
  return visited_bytes;
}

double ReadMetricValue(simdjson::dom::element value) {
  return value.is_null() ? double{NAN} : static_cast<double>(value);
}

std::map<std::string, double> ReadScoresByName(simdjson::dom::element scores) {
  std::map<std::string, double> values;
  for (const auto [name, score] : simdjson::dom::object(scores))
    values[std::string(name)] = ReadMetricValue(score);
  return values;
}

// Returns nullopt if `text` is not a JSON object, or if a field has another type.
std::optional<MetricsRecord> ParseRecord(std::string_view text, simdjson::dom::parser& parser) try {
  MetricsRecord record;
  const simdjson::dom::object fields = parser.parse(text.data(), text.size());
  for (const auto [key, value] : fields) {
    if (key == "kind") record.kind = static_cast<std::string_view>(value);
    if (key == "step") record.step = static_cast<int64_t>(value);
    if (key == "stage") record.stage = static_cast<int64_t>(value);
    if (key == "segments") record.segment_count = static_cast<int64_t>(value);
    if (key == "tokens") record.token_count = static_cast<int64_t>(value);
    if (key == "loss") record.loss = ReadMetricValue(value);
    if (key == "lr") record.learning_rate = ReadMetricValue(value);
    if (key == "seconds") record.seconds = ReadMetricValue(value);
    if (key == "exact_match") record.exact_match = ReadScoresByName(value);
    if (key == "task_loss") record.task_loss = ReadScoresByName(value);
    if (key == "tracked_exact_match") record.tracked_exact_match = ReadScoresByName(value);
    if (key == "tracked_loss") record.tracked_loss = ReadScoresByName(value);
    if (key == "memory_loss" || key.starts_with("memory/"))
      record.memory_metrics[std::string(key)] = ReadMetricValue(value);
  }
  return record;
} catch (const simdjson::simdjson_error&) {
  return std::nullopt;
}

}  // namespace

void ReadMetrics(const std::filesystem::path& path, int64_t after_step,
                 const std::function<void(const MetricsRecord&)>& visit, std::string_view kind) {
  simdjson::dom::parser parser;
  ForEachLine(path, [&](std::string_view text) {
    if (ScanStep(text) <= after_step || text.find(kind) == std::string::npos) return true;
    if (const std::optional<MetricsRecord> record = ParseRecord(text, parser)) visit(*record);
    return true;
  });
}

MetricsWriter::MetricsWriter(std::filesystem::path path, int64_t step, int64_t validated_step)
    : path_(std::move(path)) {
  const auto is_checkpointed = [&](std::string_view line) {
    return ScanStep(line) <=
           (line.find("\"validation\"") == std::string::npos ? step : validated_step);
  };
  if (std::filesystem::exists(path_))
    std::filesystem::resize_file(path_, ForEachLine(path_, is_checkpointed));
  file_.open(path_, std::ios::app);
}

void MetricsWriter::Write(const nlohmann::ordered_json& record) {
  if (!(file_ << FormatJsonLine(record) << std::flush)) {
    throw UserError(
        "cannot write {}: {}\nEvery checkpoint is kept, and the same command resumes from the "
        "newest.",
        path_.string(), std::strerror(errno));
  }
}

}  // namespace baton
