// Names and groups the results of files, for `baton eval --file` and `baton score`.
#pragma once

#include <string>
#include <vector>

#include "trainer/eval/scores.h"

namespace baton {

// Returns ScoreEntry::setting for each of `paths`. It takes the first form that makes every (task,
// length, setting) unique: the setting in the file name; the same after the file's relative
// directory; the relative path. Paths are relative to the deepest directory that contains them all.
std::vector<std::string> DeriveSettingNames(const std::vector<std::string>& paths);

// Returns one entry for each task among the `results` of the file `path`. Their length is parsed
// from `path`.
std::vector<ScoreEntry> MakeFileEntries(const std::string& path, const std::string& setting,
                                        std::vector<SampleResult> results);

}  // namespace baton
