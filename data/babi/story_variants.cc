#include "data/babi/story_variants.h"

#include <algorithm>
#include <map>

#include "base/random.h"
#include "base/strings.h"
#include "data/babi/solver.h"

namespace baton {
namespace {

using WordMap = std::map<std::string, std::string, std::less<>>;

// Returns the new name of each entity that `rename_mode` selects.
WordMap GetReplacementWords(RenameMode rename_mode) {
  const std::map<RenameMode, WordMap> tables = {
      {RenameMode::kNames,
       {{"Bill", "Tom"},
        {"Daniel", "Robert"},
        {"Fred", "George"},
        {"Jeff", "Henry"},
        {"John", "Peter"},
        {"Julie", "Emma"},
        {"Mary", "Alice"},
        {"Sandra", "Helen"}}},
      {RenameMode::kObjects, {{"apple", "orange"}, {"football", "bottle"}, {"milk", "bread"}}},
      {RenameMode::kPlaces,
       {{"bathroom", "library"},
        {"bedroom", "cellar"},
        {"cinema", "theatre"},
        {"garden", "market"},
        {"hallway", "station"},
        {"kitchen", "church"},
        {"office", "stable"},
        {"park", "harbour"},
        {"school", "museum"}}}};
  WordMap replacements;
  for (const auto& [category, table] : tables) {
    if (rename_mode == category || rename_mode == RenameMode::kAll)
      replacements.insert(table.begin(), table.end());
  }
  return replacements;
}

// Replaces whole words only.
void ReplaceWords(std::string& text, const WordMap& replacements) {
  for (size_t begin = 0; begin < text.size(); ++begin) {
    size_t length =
        std::find_if_not(text.begin() + begin, text.end(), IsLetter) - text.begin() - begin;
    if (const auto it = replacements.find(std::string_view(text).substr(begin, length));
        it != replacements.end()) {
      text.replace(begin, length, it->second);
      length = it->second.size();
    }
    begin += length;
  }
}

void ReplaceWords(Story& story, const WordMap& replacements) {
  for (std::string& statement : story.statements) ReplaceWords(statement, replacements);
  for (Story::Query& query : story.queries) {
    ReplaceWords(query.question, replacements);
    ReplaceWords(query.answer, replacements);
  }
}

// Returns the entity names of `category` that occur in the statements of `stories`.
std::vector<std::string> FindUsedWords(const std::vector<Story>& stories, RenameMode category) {
  std::vector<std::string> used;
  for (const auto& entry : GetReplacementWords(category)) {
    const auto contains_word = [&](const std::string& text) { return text.contains(entry.first); };
    const auto uses_word = [&](const Story& story) {
      return std::ranges::any_of(story.statements, contains_word);
    };
    if (std::ranges::any_of(stories, uses_word)) used.push_back(entry.first);
  }
  return used;
}

// Returns the index of the statement from which on the solver's answer stays correct, or of the
// last statement if it never does.
int64_t FindDecidingFact(const Story& story, const Story::Query& query) {
  BabiSolver solver;
  int64_t deciding_fact_index = 0;
  for (int64_t statement_index = 0; statement_index < query.statement_count; ++statement_index) {
    solver.AddStatement(story.statements[statement_index]);
    if (solver.AnswerQuestion(Trim(query.question)) != query.answer)
      deciding_fact_index = statement_index + 1;
  }
  return std::min(deciding_fact_index, query.statement_count - 1);
}

// Returns one story per question, with only its deciding fact.
std::vector<Story> MakeSingleFactStories(const std::vector<Story>& stories) {
  std::vector<Story> single_fact_stories;
  for (const Story& story : stories) {
    for (const Story::Query& query : story.queries) {
      single_fact_stories.push_back(
          {{story.statements[query.deciding_fact_index]}, {{1, query.question, query.answer, 0}}});
    }
  }
  return single_fact_stories;
}

}  // namespace

std::vector<Story> LoadTaskStories(const DataOptions& options, std::string_view task, Split split,
                                   bool finds_deciding_facts, std::vector<std::string>& notes) {
  const bool is_single_fact = task == "memorize" || task == "detect";
  std::string_view babi_task = task;
  if (is_single_fact) babi_task = "qa1";
  if (task == "reasoning") babi_task = "qa4";
  std::vector<Story> stories = LoadStories(options.stories, babi_task, split, notes);
  for (Story& story : stories) {
    for (Story::Query& query : story.queries) {
      if ((finds_deciding_facts || is_single_fact) && query.deciding_fact_index < 0)
        query.deciding_fact_index = FindDecidingFact(story, query);
    }
  }
  return is_single_fact ? MakeSingleFactStories(stories) : std::move(stories);
}

std::vector<Story> AddPermutedCopies(std::vector<Story> stories, std::string_view task,
                                     int64_t copy_count) {
  if (copy_count == 0 || task == "qa4" || ParseTaskId(task) > 10) return stories;
  const std::vector categories = {FindUsedWords(stories, RenameMode::kNames),
                                  FindUsedWords(stories, RenameMode::kObjects),
                                  FindUsedWords(stories, RenameMode::kPlaces)};
  const int64_t story_count = std::ssize(stories);
  for (int64_t copy_index = 0; copy_index < copy_count * story_count; ++copy_index) {
    Rng rng(DeriveSeed(HashText("retold"), copy_index));
    WordMap replacements;
    for (const std::vector<std::string>& category : categories) {
      std::vector<std::string> shuffled = category;
      for (int64_t i = 0; i < std::ssize(category); ++i) {
        std::swap(shuffled[i], shuffled[rng.NextInt(i, std::ssize(category) - 1)]);
        replacements[category[i]] = shuffled[i];
      }
    }
    Story story = stories[copy_index % story_count];
    ReplaceWords(story, replacements);
    stories.push_back(std::move(story));
  }
  return stories;
}

std::vector<Story> RenameEntities(std::vector<Story> stories, const DataOptions& options) {
  const WordMap replacements = GetReplacementWords(options.rename);
  if (replacements.empty()) return stories;
  for (Story& story : stories) ReplaceWords(story, replacements);
  return stories;
}

}  // namespace baton
