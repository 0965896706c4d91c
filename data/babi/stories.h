// Loads bAbI stories from the archive's files or from the built-in generator.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "data/babi/story.h"
#include "data/split.h"

namespace baton {

// Parses a file in bAbI's format. Throws a UserError with the line number for a malformed line.
//
//   1 Mary went to the garden.
//   2 Where is Mary? <TAB>garden<TAB>1
std::vector<Story> ReadStories(const std::filesystem::path& file);

// Returns the task's file in `directory`, or else in its en-10k/, or else in its en/. If
// `directory` is en-10k/ itself, falls back to its sibling en/. Throws a UserError if there is no
// such file.
std::filesystem::path FindStoriesFile(const std::filesystem::path& directory, int task_id,
                                      Split split);

// Returns the stories of the bAbI `task`. `source` is DataOptions::stories. Appends messages for
// the log to `notes`.
std::vector<Story> LoadStories(const std::string& source, std::string_view task, Split split,
                               std::vector<std::string>& notes);

}  // namespace baton
