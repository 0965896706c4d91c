// Reads and writes metrics.jsonl, which has one JSON object per line, each with a `kind` ("train"
// or "validation") and a `step`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace baton {

// A parsed line. Missing fields are zero, and a number that was not finite (null in JSON) is NaN.
struct MetricsRecord {
  std::string kind;
  int64_t step = 0, stage = 0, segment_count = 0, token_count = 0;
  double loss = 0, learning_rate = 0, seconds = 0;
  std::map<std::string, double> exact_match, task_loss;
  std::map<std::string, double> memory_metrics;  // "memory_loss" and each "memory/<name>".
  // The validation scores at curriculum.validate_lengths, keyed by "TASK@LENGTH".
  std::map<std::string, double> tracked_exact_match, tracked_loss;
};

// Calls `visit` for each complete record with a step greater than `after_step`, and skips malformed
// lines. If `kind` is not empty, lines that do not contain it are skipped without parsing.
void ReadMetrics(const std::filesystem::path& path, int64_t after_step,
                 const std::function<void(const MetricsRecord&)>& visit,
                 std::string_view kind = "");

class MetricsWriter {
 public:
  // Opens `path` for appending. First truncates it at the first incomplete line, training record
  // after `step` or validation record after `validated_step`, so that each appears once after a
  // resume.
  MetricsWriter(std::filesystem::path path, int64_t step, int64_t validated_step);

  // Appends and flushes one line, or throws a UserError.
  void Write(const nlohmann::ordered_json& record);

 private:
  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace baton
