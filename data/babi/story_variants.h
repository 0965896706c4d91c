// Loads the stories of a story task, and applies data augmentation and entity renaming.
#pragma once

#include "data/babi/stories.h"
#include "data/options.h"

namespace baton {

// Loads the stories of `task`. `memorize` and `detect` are qa1 with one fact per question, and
// `reasoning` is qa4. With `finds_deciding_facts`, every query gets a deciding_fact_index: from the
// file's supporting facts, or else from BabiSolver, or else the last statement. Appends messages
// for the log to `notes`.
std::vector<Story> LoadTaskStories(const DataOptions& options, std::string_view task, Split split,
                                   bool finds_deciding_facts, std::vector<std::string>& notes);

// Appends `copy_count` copies of each story, in which the people, the objects and the locations are
// each randomly permuted among those that occur in `stories`. Applies only to qa1 to qa10, because
// later tasks tie pronouns and motives to particular words, and not to qa4, whose copies would
// cover its test set.
std::vector<Story> AddPermutedCopies(std::vector<Story> stories, std::string_view task,
                                     int64_t copy_count);

// Replaces the entity names that options.rename selects with new ones, such as "Mary" with "Alice".
std::vector<Story> RenameEntities(std::vector<Story> stories, const DataOptions& options);

}  // namespace baton
