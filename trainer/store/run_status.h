// `baton status`: the state of a run, read from its files while it may be running.
#pragma once

#include <filesystem>
#include <string>

namespace baton {

// Returns a few lines of text, or one JSON line if `as_json`. Throws a UserError if `run_path`
// holds no run.
std::string FormatRunStatus(const std::filesystem::path& run_path, bool as_json);

}  // namespace baton
