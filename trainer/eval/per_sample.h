// The file of `baton eval --per-sample`: one line of JSON for each sample.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "trainer/eval/scores.h"

namespace baton {

// Returns the part of a sample's line that `result` alone determines, without the user's fields.
nlohmann::ordered_json DescribeSample(const SampleResult& result);

// Creates the directory of `path`. Throws a UserError unless the file can be written, and is
// absent, empty or the output of an earlier --per-sample, so that no other file is ever lost.
void CheckPerSamplePath(const std::filesystem::path& path);

// Creates or atomically replaces `path`.
void WritePerSampleFile(const std::filesystem::path& path, const std::vector<ScoreEntry>& entries);

}  // namespace baton
